//! The promise, under load and faults: three daemons get rounds of requests of every kind on every transport, something goes wrong in
//! each round, and a ledger accounts for every request.
//!
//! `SOAK_REQUESTS` sets the length of the run, and `SOAK_SEED` its seed.

mod callers;
mod fault;
mod fleet;
mod kinds;
mod ledger;
mod order;

use std::thread;
use std::time::Duration;

use promptd_test_support::process::{unix_ms, wait_for};

use self::callers::{Robot, SlowReader};
use self::fault::Fault;
use self::fleet::{Fleet, Footprint};
use self::ledger::Ledger;
use self::order::{Order, SPREAD_MS};

const ROUND: usize = 50;
/// A daemon keeps its recent results and prompts, and its allocator some of what was freed.
const SLACK_KIB: u64 = 8 << 10;

#[test]
#[ignore = "needs user namespaces; scripts/test runs it"]
fn a_fleet_under_faults_loses_nothing() {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<usize>().unwrap());
    let rounds = setting("SOAK_REQUESTS").unwrap_or(0).div_ceil(ROUND).max(2 * Fault::ALL.len());
    let mut rng = fastrand::Rng::with_seed(setting("SOAK_SEED").unwrap_or(1) as u64);
    let mut fleet = Fleet::start();
    let (mut robot, mut ledger) =
        (Robot::connect(&fleet.broker), Ledger::new(kinds::answers(&fleet.boards[fleet::CPU].setup)));
    let (mut faults, mut early) = (Fault::ALL, None);
    for round in 0..rounds {
        if round % faults.len() == 0 {
            rng.shuffle(&mut faults);
        }
        let fault = faults[round % faults.len()];
        fault.prepare(&mut fleet, &mut rng);
        let orders: Vec<_> = (round * ROUND..).take(ROUND).map(|id| Order::draw(id, fault, &mut rng)).collect();
        run_round(&mut fleet, &mut robot, &mut ledger, &orders, &mut rng);
        if round + 1 == faults.len() {
            early = Some(fleet.footprints());
        }
    }
    robot.drain(&mut ledger);

    let early = early.unwrap();
    println!(
        "{}After {} requests: {early:?}\nAt the end: {:?}",
        ledger.summary(),
        faults.len() * ROUND,
        fleet.footprints()
    );
    let is_flat = |(late, early): (&Footprint, &Footprint)| {
        late.descriptors <= early.descriptors && late.threads <= early.threads && late.kib <= early.kib + SLACK_KIB
    };
    wait_for("flat footprints", || fleet.footprints().iter().zip(&early).all(is_flat).then_some(()));
    ledger.assert_each_device_served_and_fell_back();
    ledger.assert_deadlines_and_the_kill_were_felt();
    ledger.assert_requests_shared_their_models();
    fleet.assert_faults_were_felt();
    fleet.stop();
}

fn run_round(fleet: &mut Fleet, robot: &mut Robot, ledger: &mut Ledger, orders: &[Order], rng: &mut fastrand::Rng) {
    let fault = orders[0].fault;
    orders.iter().for_each(|order| ledger.open(order));
    let slow_readers = (fault == Fault::SlowReaders).then(|| SlowReader::both(&fleet.boards[fleet::CPU]));
    let (published, direct): (Vec<_>, Vec<_>) = orders.iter().partition(|order| order.route.is_mqtt());

    thread::scope(|scope| {
        let send = |order: &Order| {
            let (order, doors) = (order.clone(), fleet.boards[order.board].doors.clone());
            scope.spawn(move || (order.id, callers::send(&order, &doors), unix_ms()))
        };
        let calls: Vec<_> = direct.into_iter().map(send).collect();
        let (before, after) = published.split_at(published.len() / 2);
        thread::sleep(Duration::from_millis(rng.u64(..SPREAD_MS)));
        before.iter().for_each(|order| robot.publish(order));
        thread::sleep(Duration::from_millis(rng.u64(..5)));
        if fault == Fault::KilledDaemon {
            robot.sync(fleet::NODES[fleet::VICTIM]);
        }
        fault.strike(fleet, rng);
        if fault == Fault::BrokerRestart {
            robot.drain(ledger);
            *robot = Robot::connect(&fleet.broker);
        }
        after.iter().for_each(|order| robot.publish(order));
        robot.collect(ledger, &published);
        for (id, result, arrived_unix_ms) in calls.into_iter().map(|call| call.join().unwrap()) {
            ledger.enter(id, result, arrived_unix_ms);
        }
    });
    slow_readers.into_iter().flatten().for_each(SlowReader::assert_whole);
    fault.heal(fleet);
}
