//! Large calls, a flooded bus, callers that do not wait or read, and leaving the bus.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use promptd_fixtures::images::{base64, jpeg, pattern};
use promptd_fixtures::scripted::Scripted;
use promptd_fixtures::seeded::VisionModel;
use promptd_test_support::bus::{Bus, BusClient, NAME, OPEN_POLICY, PATH};
use promptd_test_support::daemon::Setup;
use promptd_test_support::process::{PATIENCE, wait_for};
use zbus::connection::Builder;
use zbus::fdo::DBusProxy;
use zbus::message::Flags;
use zbus::{Connection, Message, MessageStream, OwnedObjectPath, Variant};

use super::{Rig, endless, error_name};

/// A bus that drops messages for a connection which has a mebibyte waiting.
fn narrow_bus() -> Bus {
    let mut bus = Bus::stopped();
    bus.start_with(&format!(r#"{OPEN_POLICY}<limit name="max_outgoing_bytes">1000000</limit>"#));
    bus
}

fn unanswered(destination: &str, method: &str, body: &(impl serde::Serialize + zbus::DynamicType)) -> Message {
    let call = Message::method_call(PATH, method).destination(destination).interface(NAME);
    call.with_flags(Flags::NO_REPLY_EXPECTED).build(body).unwrap()
}

/// Returns when the bus drops what is sent to `destination`, which must not be reading.
async fn flood(from: &Connection, destination: &str) {
    let ballast = "a".repeat(1 << 20);
    for _ in 0..6 {
        from.send(&unanswered(destination, "Nothing", &ballast)).await.unwrap();
    }
    let ping = from.call_method(Some(destination), PATH, Some("org.freedesktop.DBus.Peer"), "Ping", &()).await;
    assert_eq!(error_name(ping), "org.freedesktop.DBus.Error.LimitsExceeded");
}

async fn wait_until_gone(client: &BusClient, name: &str) {
    let bus = DBusProxy::new(&client.connection).await.unwrap();
    let gone = async { while bus.name_has_owner(name.try_into().unwrap()).await.unwrap() {} };
    tokio::time::timeout(PATIENCE, gone).await.expect("the name still has an owner");
}

/// Options with typed images. A `Variant` would unpack each byte, in the test too.
#[derive(serde::Serialize, zbus::Type)]
#[zbus(signature = "a{sv}")]
struct Images<T: serde::Serialize + zbus::Type> {
    #[serde(with = "zbus::as_variant")]
    images: T,
}

async fn show(client: &BusClient, images: impl serde::Serialize + zbus::Type) -> zbus::Result<Message> {
    client.connection.call_method(Some(NAME), PATH, Some(NAME), "Ask", &("Who?", Images { images })).await
}

#[tokio::test]
async fn pictures_may_be_bytes_and_no_array_is_unpacked() {
    let setup = Setup::default().vision("chat", &VisionModel::gemma3()).toml("max_tokens = 1");
    let Rig { client, daemon, .. } = &Rig::on(Bus::running(), setup).await;
    let small = jpeg(pattern(64, 64, 0));
    let tokens = |reply: zbus::Result<Message>| {
        let (_, details): (String, HashMap<String, zbus::OwnedVariant>) = reply.unwrap().body().deserialize().unwrap();
        i64::try_from(&details["prompt_tokens"]).unwrap()
    };
    let one = tokens(show(client, &small).await);
    assert!(tokens(show(client, vec![&small; 2]).await) > one);

    let before_kib = daemon.kib("VmHWM");
    let large = [small, vec![0; 8_500_000]].concat();
    assert_eq!(tokens(show(client, vec![&large]).await), one);
    assert_eq!(error_name(show(client, vec![&large[1..]]).await), "org.promptd.Error.BadRequest");
    assert_eq!(error_name(show(client, vec![0u16; 1 << 20]).await), "org.promptd.Error.TooLarge");
    assert_eq!(error_name(show(client, vec![vec![0u16; 1 << 20]]).await), "org.promptd.Error.TooLarge");
    assert!(daemon.kib("VmHWM") < before_kib + (32 << 10));
}

#[tokio::test]
async fn a_waiting_ask_does_not_keep_its_message() {
    let Rig { client, daemon, setup, .. } = &Rig::with_one_slot().await;
    let _occupant = setup.occupy();
    // White space in base64 makes a large message of a small image.
    let picture = base64(&jpeg(pattern(8, 8, 0))) + &" ".repeat(8 << 20);
    let before_kib = daemon.kib("RssAnon");
    for _ in 0..8 {
        let options = HashMap::from([("images", Variant::from(vec![picture.as_str()]))]);
        client.connection.send(&unanswered(NAME, "Ask", &("Who?", options))).await.unwrap();
    }
    client.start("Hi", &[]).await.unwrap();
    assert!(daemon.kib("RssAnon") < before_kib + (32 << 10));
}

#[tokio::test]
async fn a_cancel_that_does_not_wait_for_start_is_handled_after_it() {
    let Rig { client, .. } = &mut Rig::with_one_slot().await;
    let sender = client.connection.unique_name().unwrap()[1..].replace('.', "_");
    let path = OwnedObjectPath::try_from(format!("{PATH}/request/{sender}/t")).unwrap();
    let options = endless();
    for _ in 0..50 {
        let (started, cancelled) = tokio::join!(biased; client.start("Go on.", &options), client.cancel(&path));
        assert_eq!(started.unwrap(), path);
        cancelled.unwrap();
        assert_eq!(client.finish().await.1["finish_reason"], "cancelled");
    }
    assert_eq!(error_name(client.cancel(&path).await), "org.freedesktop.DBus.Error.UnknownObject");
}

#[tokio::test]
async fn cancelling_and_leaving_take_effect_although_the_bus_drops_messages() {
    let mut rig = Rig::on(narrow_bus(), Setup::default().one_long_winded_slot()).await;
    let occupant = rig.setup.occupy();
    let leaver = rig.bus.client().await;
    let leaver_name = leaver.connection.unique_name().unwrap().to_string();
    leaver.start("Go on.", &endless()).await.unwrap();
    // Requests are submitted in order, so the first is in the queue once this one has ended.
    assert_eq!(error_name(leaver.ask("Hi", &[("timeout_ms", 1.into())]).await), "org.promptd.Error.Timeout");

    rig.daemon.signal(Signal::SIGSTOP);
    let options = endless();
    let (started, ()) = tokio::join!(biased; rig.client.start("Go on.", &options), async {
        flood(&rig.client.connection, NAME).await;
        leaver.connection.close().await.unwrap();
        wait_until_gone(&rig.client, &leaver_name).await;
        rig.daemon.signal(Signal::SIGCONT);
    });
    // The bus refuses this too, until the daemon has read its way through the flood.
    let path = started.unwrap();
    while let Err(error) = rig.client.cancel(&path).await {
        assert_eq!(error_name::<()>(Err(error)), "org.freedesktop.DBus.Error.LimitsExceeded");
    }
    assert_eq!(rig.client.finish().await.1["finish_reason"], "cancelled");
    drop(occupant);
    rig.assert_model_is_free().await;
}

#[tokio::test]
async fn a_signal_that_the_bus_drops_is_logged() {
    let rig = Rig::on(narrow_bus(), Setup::default().model("chat", &Scripted::says(["Yes."]))).await;
    let slow = Builder::address(rig.bus.address().as_str()).max_queued(NonZeroUsize::MIN).build().await.unwrap();
    // zbus stops reading while a stream is full.
    let _unread = MessageStream::from(&slow);
    flood(&rig.client.connection, slow.unique_name().unwrap()).await;
    slow.send(&unanswered(NAME, "Start", &("Hi", HashMap::<&str, Variant>::new()))).await.unwrap();
    rig.daemon.wait_for_log("LimitsExceeded");
}

#[tokio::test]
async fn a_reload_that_removes_the_table_frees_the_name_at_once_and_still_watches_its_callers() {
    let bus = Bus::running();
    let setup = Setup::default().one_long_winded_slot();
    let table = format!("[dbus]\nbus = {:?}", bus.address());
    setup.drop_in(&table);
    let daemon = setup.start();
    daemon.wait_for_log("dbus: connected");
    let mut rig = Rig { client: bus.client().await, daemon, setup, bus };
    rig.client.start("Go on.", &endless()).await.unwrap();
    let owner = rig.client.signal().await.header().sender().unwrap().to_string();

    rig.setup.drop_in("");
    rig.setup.succeed(&["reload"]);
    wait_until_gone(&rig.client, NAME).await;
    let body = ("Hi", HashMap::<&str, Variant>::new());
    let by_unique_name = rig.client.connection.call_method(Some(owner.as_str()), PATH, Some(NAME), "Ask", &body).await;
    assert_eq!(error_name(by_unique_name), "org.promptd.Error.Unavailable");

    rig.setup.drop_in(&table);
    rig.setup.succeed(&["reload"]);
    wait_for("the daemon to return", || (rig.daemon.log().matches("dbus: connected").count() == 2).then_some(()));
    assert!(!rig.daemon.log().contains("not connected"));
    rig.client.connection.clone().close().await.unwrap();
    rig.assert_model_is_free().await;
    wait_until_gone(&rig.bus.client().await, &owner).await;
}

#[tokio::test]
async fn under_steady_calls_a_shutdown_leaves_none_without_a_reply() {
    let Rig { client, daemon, .. } = &mut Rig::new(&Scripted::says(["Yes."])).await;
    let call_until_gone = async |stops_daemon: bool| {
        for count in 0.. {
            if stops_daemon && count == 10 {
                daemon.signal(Signal::SIGTERM);
            }
            if let Err(error) = client.ask("Hi", &[]).await {
                match error_name::<()>(Err(error)).as_str() {
                    "org.freedesktop.DBus.Error.ServiceUnknown" => return,
                    other => assert_eq!(other, "org.promptd.Error.Unavailable"),
                }
            }
        }
    };
    join_all((0..16).map(|caller| call_until_gone(caller == 0))).await;
    assert!(daemon.wait().success() && !daemon.log().contains("may be lost"));
}
