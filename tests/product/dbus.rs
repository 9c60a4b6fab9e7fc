//! The daemon on a real dbus-daemon.

mod faults;

use std::collections::{BTreeSet, HashMap};
use std::process::Command;

use nix::sys::signal::Signal;
use nix::unistd::{getegid, geteuid};
use promptd_fixtures::scripted::Scripted;
use promptd_test_support::bus::{Bus, BusClient, NAME, Options, PATH, REQUEST_INTERFACE};
use promptd_test_support::daemon::{EVERYTHING, Setup};
use promptd_test_support::process::{Process, unix_ms, wait_for};
use serde_json::Value;
use zbus::fdo::{DBusProxy, PropertiesProxy};
use zbus::message::Flags;
use zbus::{DBusError, MatchRule, Message, OwnedVariant, Variant};

struct Rig {
    client: BusClient,
    daemon: Process,
    setup: Setup,
    bus: Bus,
}

impl Rig {
    async fn new(model: &Scripted) -> Self {
        Self::on(Bus::running(), Setup::default().model("chat", model)).await
    }

    async fn with_one_slot() -> Self {
        Self::on(Bus::running(), Setup::default().one_long_winded_slot()).await
    }

    async fn on(bus: Bus, setup: Setup) -> Self {
        let setup = setup.dbus(&bus);
        let daemon = setup.start();
        daemon.wait_for_log("dbus: connected");
        Self { client: bus.client().await, daemon, setup, bus }
    }

    /// Fails if an abandoned request still occupies the model.
    async fn assert_model_is_free(&self) {
        let options = [("max_tokens", 1.into()), ("timeout_ms", 10_000.into())];
        assert_eq!(self.bus.client().await.ask("Hi", &options).await.unwrap()["text"], "w0 ");
    }
}

fn endless() -> [(&'static str, Variant<'static>); 3] {
    [("max_tokens", EVERYTHING.into()), ("stream", true.into()), ("handle_token", "t".into())]
}

fn error_name<T>(outcome: zbus::Result<T>) -> String {
    match outcome.err() {
        Some(zbus::Error::MethodError(name, ..)) => name.to_string(),
        Some(zbus::Error::FDO(error)) => error.name().to_string(),
        other => panic!("not an error from the daemon: {other:?}"),
    }
}

#[tokio::test]
async fn ask_takes_the_request_fields_and_returns_the_reply_fields() {
    let Rig { client, .. } = &Rig::new(&Scripted::says(["a\0b", " c", " d"])).await;
    let options = [("id", 7u8.into()), ("temperature", 0.5.into()), ("stop", vec![" d"].into())];
    let reply = client.ask("{not JSON", &options).await.unwrap();
    assert_eq!([&reply["text"], &reply["finish_reason"], &reply["model"]], ["a\u{fffd}b c", "stop", "chat"]);
    assert!(reply["id"] == 7 && reply["fallback"] == false && reply["tokens_per_second"].is_f64(), "{reply}");

    let options = [("messages", r#"[{"role": "user", "content": "Hi"}]"#.into()), ("max_tokens", 1i64.into())];
    assert_eq!(client.ask("", &options).await.unwrap()["finish_reason"], "length");

    let deadline = unix_ms() + 600_000;
    assert_eq!(client.ask("Hi", &[("deadline_unix_ms", deadline.into())]).await.unwrap()["deadline_unix_ms"], deadline);
}

#[tokio::test]
async fn dbus_send_can_ask_through_prompt() {
    let Rig { bus, .. } = &Rig::new(&Scripted::says(["Yes."])).await;
    let send = |arguments: &[&str]| {
        let mut command = Command::new("dbus-send");
        command.args([&format!("--bus={}", bus.address()), "--print-reply=literal", &format!("--dest={NAME}"), PATH]);
        let output = command.arg(format!("{NAME}.Prompt")).args(arguments).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_eq!(send(&["string:Hi"]).trim(), "Yes.");
    assert!(send(&["string:"]).contains("org.promptd.Error.BadRequest"));
    for arguments in [&["int32:1"][..], &[], &["string:Hi", "string:there"]] {
        assert!(send(arguments).contains("InvalidArgs"), "{arguments:?}");
    }
}

#[tokio::test]
async fn options_are_read_as_bindings_and_forms_mean_them() {
    let Rig { client, .. } = &mut Rig::new(&Scripted::says(["a", " b", " c"])).await;
    let blank = ["model", "stop", "schema", "tools", "session", "max_tokens"].map(|name| (name, "".into()));
    assert_eq!(client.ask("Hi", &blank).await.unwrap()["text"], "a b c");
    let blank = [("stop", vec![""].into()), ("images", Vec::<u8>::new().into()), ("id", "".into())];
    let reply = client.ask("Hi", &blank).await.unwrap();
    assert_eq!([&reply["text"], &reply["id"]], ["a b c", ""]);

    assert_eq!(client.ask("Hi", &[("max_tokens", "2".into())]).await.unwrap()["text"], "a b");
    for (stream, has_chunks) in [(1.into(), true), (1.0.into(), true), (0u8.into(), false)] {
        client.start("Hi", &[("stream", stream)]).await.unwrap();
        assert_eq!(!client.finish().await.0.is_empty(), has_chunks);
    }
    assert_eq!(error_name(client.ask("Hi", &[("stream", 2.into())]).await), "org.promptd.Error.BadRequest");
}

#[tokio::test]
async fn errors_have_their_own_names() {
    let Rig { client, .. } = &Rig::new(&Scripted::says(["Yes."]).context(64)).await;
    let (long, huge) = ("a".repeat(100), "a".repeat(2 << 20));
    let cases: [(&str, &Options, &str); 10] = [
        ("", &[], "BadRequest"),
        ("Hi", &[("max_token", 1.into())], "BadRequest"),
        ("Hi", &[("temperature", f64::NAN.into())], "BadRequest"),
        ("Hi", &[("reply_to", "promptd/me".into())], "BadRequest"),
        ("", &[("messages", "[".into())], "BadRequest"),
        ("", &[("messages", r#"[{"role": "a\u0000", "content": "Hi"}]"#.into())], "BadRequest"),
        ("Hi", &[("model", "nope".into())], "ModelNotFound"),
        ("Hi", &[("deadline_unix_ms", 1.into())], "Timeout"),
        (&long, &[], "ContextOverflow"),
        (&huge, &[], "TooLarge"),
    ];
    for (prompt, options, name) in cases {
        assert_eq!(error_name(client.ask(prompt, options).await), format!("org.promptd.Error.{name}"), "{options:?}");
    }
    for token in ["", "a/b", "a-b"] {
        let outcome = client.start("Hi", &[("handle_token", token.into())]).await;
        assert_eq!(error_name(outcome), "org.promptd.Error.BadRequest", "{token}");
    }
}

#[tokio::test]
async fn start_streams_to_its_caller_alone() {
    let Rig { client, bus, .. } = &mut Rig::new(&Scripted::says(["Hello", " there."])).await;
    let mut bystander = bus.client().await;
    let rule = MatchRule::try_from("type='signal',interface='org.promptd.Request1'").unwrap();
    DBusProxy::new(&bystander.connection).await.unwrap().add_match_rule(rule).await.unwrap();

    let sender = client.connection.unique_name().unwrap()[1..].replace('.', "_");
    // The second round shows that a finished request frees its token.
    for _ in 0..2 {
        let path = client.start("Hi", &[("stream", true.into()), ("handle_token", "t".into())]).await.unwrap();
        assert_eq!(path.as_str(), format!("{PATH}/request/{sender}/t"));
        let (chunks, reply) = client.finish().await;
        assert!(chunks.iter().map(|(seq, _)| *seq).eq(0..chunks.len() as u32));
        assert_eq!(chunks.into_iter().map(|(_, text)| text).collect::<String>(), "Hello there.");
        assert_eq!(reply["text"], "Hello there.");
    }

    bystander.start("Hi", &[("model", "nope".into())]).await.unwrap();
    let (chunks, reply) = bystander.finish().await;
    assert!(chunks.is_empty() && reply["error"] == "model_not_found" && reply["text"] == "", "{chunks:?} {reply}");
}

#[tokio::test]
async fn only_the_caller_cancels() {
    let Rig { client, bus, .. } = &mut Rig::with_one_slot().await;
    let path = client.start("Go on.", &endless()).await.unwrap();
    assert_eq!(error_name(client.start("Go on.", &endless()).await), "org.promptd.Error.BadRequest");
    assert_eq!(error_name(bus.client().await.cancel(&path).await), "org.freedesktop.DBus.Error.AccessDenied");
    client.cancel(&path).await.unwrap();
    assert_eq!(client.finish().await.1["finish_reason"], "cancelled");
}

#[tokio::test]
async fn leaving_the_bus_cancels() {
    let rig = Rig::with_one_slot().await;
    let mut caller = rig.bus.client().await;
    caller.start("Go on.", &endless()).await.unwrap();
    caller.signal().await;
    caller.connection.close().await.unwrap();
    rig.assert_model_is_free().await;

    // The daemon sleeps through this call and this departure, and then finds both at once.
    let caller = rig.bus.client().await;
    let body = ("Go on.", HashMap::from([("max_tokens", Variant::from(EVERYTHING))]));
    let ask = Message::method_call(PATH, "Ask").destination(NAME).interface(NAME).with_flags(Flags::NO_REPLY_EXPECTED);
    rig.daemon.signal(Signal::SIGSTOP);
    caller.connection.send(&ask.build(&body).unwrap()).await.unwrap();
    DBusProxy::new(&caller.connection).await.unwrap().get_id().await.unwrap();
    caller.connection.close().await.unwrap();
    rig.daemon.signal(Signal::SIGCONT);
    rig.assert_model_is_free().await;
}

#[tokio::test]
async fn properties_show_the_status_and_signal_their_changes() {
    let bus = Bus::running();
    let mut client = bus.client().await;
    let rule = MatchRule::try_from("type='signal',member='PropertiesChanged'").unwrap();
    DBusProxy::new(&client.connection).await.unwrap().add_match_rule(rule).await.unwrap();
    let setup = Setup::default().model("chat", &Scripted::says(["Yes."]).slow(32)).dbus(&bus);
    let _daemon = setup.spawn();

    let mut signalled = HashMap::new();
    while signalled.get("Ready") != Some(&OwnedVariant::from(true)) {
        let change: (String, HashMap<String, OwnedVariant>, Vec<String>) =
            client.signal().await.body().deserialize().unwrap();
        signalled.extend(change.1);
    }
    let properties = PropertiesProxy::new(&client.connection, NAME, PATH).await.unwrap();
    assert_eq!(properties.get_all(NAME.try_into().unwrap()).await.unwrap(), signalled);
    let status: Value = serde_json::from_str(<&str>::try_from(&signalled["StatusJson"]).unwrap()).unwrap();
    assert_eq!(status["models"][0]["state"], "ready");
}

#[tokio::test]
async fn a_missing_bus_is_waited_for_and_a_restarted_one_rejoined() {
    let mut bus = Bus::stopped();
    let setup = Setup::default().one_long_winded_slot().dbus(&bus);
    let daemon = setup.start();
    daemon.wait_for_log("dbus: not connected");
    bus.start();
    daemon.wait_for_log("dbus: connected");
    let mut rig = Rig { client: bus.client().await, daemon, setup, bus };
    rig.client.start("Go on.", &endless()).await.unwrap();

    rig.bus.kill();
    rig.bus.start();
    wait_for("the daemon to return", || (rig.daemon.log().matches("dbus: connected").count() == 2).then_some(()));
    rig.assert_model_is_free().await;
}

#[tokio::test]
async fn a_second_daemon_does_not_take_the_name() {
    let rig = Rig::with_one_slot().await;
    let second = Setup::default().dbus(&rig.bus);
    second.spawn().wait_for_log("another process owns the name");
    rig.assert_model_is_free().await;
}

#[tokio::test]
async fn calls_in_progress_are_answered_at_shutdown() {
    let Rig { client, daemon, setup, .. } = &mut Rig::with_one_slot().await;
    let _occupant = setup.occupy();
    // The daemon takes calls in order, so the reply to the second shows that the first has arrived.
    let (asked, ()) = tokio::join!(biased; client.ask("Hi", &[]), async {
        client.start("Hi", &[]).await.unwrap();
        daemon.signal(Signal::SIGTERM);
    });
    assert_eq!(error_name(asked), "org.promptd.Error.Unavailable");
    assert_eq!(client.finish().await.1["error"], "unavailable");
    assert!(daemon.wait().success() && !daemon.log().contains("may be lost"));
}

/// Each member of an interface, on one line, with no comments and no layout.
fn members(xml: &str, interface: &str) -> BTreeSet<String> {
    let (_, rest) = xml.split_once(&format!("<interface name=\"{interface}\">")).unwrap();
    let mut members = Vec::<String>::new();
    for line in rest.split_once("</interface>").unwrap().0.lines().map(str::trim) {
        match members.last_mut() {
            Some(member) if line.starts_with("<arg") || line.starts_with("</") => *member += line,
            _ if line.is_empty() || line.starts_with("<!--") => {}
            _ => members.push(line.to_owned()),
        }
    }
    members.into_iter().collect()
}

#[tokio::test]
async fn the_shipped_xml_describes_the_live_objects() {
    let Rig { client, .. } = &Rig::with_one_slot().await;
    let request = client.start("Go on.", &endless()).await.unwrap();
    for (path, interface, shipped) in [
        (PATH, NAME, include_str!("../../systemd/org.promptd.Daemon1.xml")),
        (request.as_str(), REQUEST_INTERFACE, include_str!("../../systemd/org.promptd.Request1.xml")),
    ] {
        let introspectable = Some("org.freedesktop.DBus.Introspectable");
        let reply = client.connection.call_method(Some(NAME), path, introspectable, "Introspect", &()).await.unwrap();
        let live: String = reply.body().deserialize().unwrap();
        assert_eq!(members(&live, interface), members(shipped, interface));
    }
}

#[tokio::test]
async fn busctl_finds_the_objects_and_reads_their_properties() {
    let Rig { client, bus, .. } = &Rig::with_one_slot().await;
    let request = client.start("Go on.", &endless()).await.unwrap();
    let busctl = |line: &str| {
        let mut command = Command::new("busctl");
        let output = command.arg(format!("--address={}", bus.address())).args(line.split(' ')).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let cases = [
        (format!("tree --list {NAME}"), request.as_str()),
        (format!("introspect {NAME} {PATH}"), "sa{sv}"),
        (format!("introspect {NAME} {request}"), ".Finished"),
        (format!("introspect {NAME} /org/other"), "There is no object"),
        (format!("get-property {NAME} {PATH} {NAME} Ready"), "b true"),
        (format!("get-property {NAME} {PATH} {NAME} Steady"), "There is no property"),
        (format!("set-property {NAME} {PATH} {NAME} Ready b false"), "No property can be set"),
        (format!("call {NAME} {PATH} {NAME} Ask s Hi"), "The arguments must be sa{sv}"),
        (format!("call {NAME} {PATH} {NAME} Tell"), "There is no method"),
    ];
    for (line, expected) in cases {
        let output = busctl(&line);
        assert!(output.contains(expected), "{line}: {output}");
    }
    assert_eq!(busctl(&format!("call {NAME} /any org.freedesktop.DBus.Peer Ping")), "");
}

/// The test's own user is cast in turn as nobody, as the daemon's user, and as that user in the group too.
#[tokio::test]
async fn the_shipped_policy_admits_the_daemon_and_its_group_alone() {
    const AS_THE_SYSTEM_BUS: &str = r#"<policy context="default">
        <deny own="*"/> <deny send_type="method_call"/> <allow send_destination="org.freedesktop.DBus"/>
        <allow send_type="signal"/> <allow send_type="method_return"/> <allow send_type="error"/>
        <allow receive_sender="*"/>
    </policy>"#;
    let shipped = include_str!("../../systemd/org.promptd.Daemon1.conf");
    let rules = shipped.split_once("<busconfig>").unwrap().1.replace("</busconfig>", "");
    let rules = rules.replace(r#"user="root""#, r#"user="no-root""#).replace(r#"="promptd""#, r#"="no-promptd""#);
    let as_user = rules.replace(r#"user="no-promptd""#, &format!(r#"user="{}""#, geteuid()));
    let as_both = as_user.replace(r#"group="no-promptd""#, &format!(r#"group="{}""#, getegid()));

    for (rules, logged, error) in [
        (rules, "install org.promptd.Daemon1.conf", "org.freedesktop.DBus.Error.ServiceUnknown"),
        (as_user, "dbus: connected", "org.freedesktop.DBus.Error.AccessDenied"),
        (as_both, "dbus: connected", "org.promptd.Error.Unavailable"),
    ] {
        let mut bus = Bus::stopped();
        bus.start_with(&format!("{AS_THE_SYSTEM_BUS}{rules}"));
        let setup = Setup::default().dbus(&bus);
        let daemon = setup.spawn();
        daemon.wait_for_log(logged);
        assert_eq!(error_name(bus.client().await.ask("Hi", &[]).await), error);
    }
}
