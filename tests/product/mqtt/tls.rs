//! A broker that wants TLS and a client certificate.

use std::fs;
use std::process::Command;

use promptd_test_support::broker::Broker;
use promptd_test_support::daemon::Setup;
use promptd_test_support::process::wait_for;
use serde_json::json;

use super::{PROTOCOLS, greeter};

/// Writes `NAME.crt` and `NAME.key`. With no `issuer`, it is a root.
pub fn certify(setup: &Setup, name: &str, issuer: Option<&str>) {
    let mut line = format!("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name}");
    line += &format!(" -keyout {name}.key -out {name}.crt");
    if let Some(issuer) = issuer {
        line += &format!(" -CA {issuer}.crt -CAkey {issuer}.key -addext basicConstraints=critical,CA:FALSE");
        line += " -addext subjectAltName=IP:127.0.0.1";
    }
    let output = Command::new("openssl").args(line.split(' ')).current_dir(setup.path("")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn both_sides_must_show_a_certificate_that_the_other_trusts() {
    let (mut broker, secure) = (Broker::stopped(), Broker::stopped());
    let setup = Setup::default().model("chat", &greeter());
    let setup = setup.toml(&format!("[mqtt]\nurl = \"mqtts://127.0.0.1:{}\"\nnode = \"test\"", secure.port()));
    [("ca", None), ("other", None), ("broker", Some("ca")), ("board", Some("ca"))]
        .into_iter()
        .for_each(|(a, b)| certify(&setup, a, b));
    let [ca, cert, key] = ["ca.crt", "broker.crt", "broker.key"].map(|file| setup.path(file).display().to_string());
    let port = secure.port();
    broker.start(&format!(
        "listener {port} 127.0.0.1\ncafile {ca}\ncertfile {cert}\nkeyfile {key}\nrequire_certificate true"
    ));
    // As an editor on another system saves it.
    let pasted = fs::read_to_string(&ca).unwrap().replace('\n', " \r\n");
    fs::write(setup.path("pasted.crt"), format!("\u{feff}{pasted}")).unwrap();

    let identity = "cert_file = \"../board.crt\"\nkey_file = \"../board.key\"";
    setup.drop_in(&format!("[mqtt]\nca_file = \"../other.crt\"\n{identity}"));
    let _daemon = setup.start();
    let wait_for_failure = |reason: &str| {
        wait_for(reason, || setup.status()["transports"][0]["reason"].as_str()?.contains(reason).then_some(()));
    };
    wait_for_failure("UnknownIssuer");
    setup.drop_in("[mqtt]\nca_file = \"../ca.crt\"");
    setup.succeed(&["reload"]);
    wait_for_failure("CertificateRequired");

    for (files, cause) in [
        ("ca_file = \"../ca.key\"", "holds no certificate"),
        ("cert_file = \"../board.crt\"", "needs a key_file"),
        (
            "ca_file = \"../ca.crt\"\ncert_file = \"../board.crt\"\nkey_file = \"../ca.key\"",
            "cannot be used with cert_file",
        ),
    ] {
        setup.drop_in(&format!("[mqtt]\n{files}"));
        let message = setup.fail(&["reload"]);
        assert!(message.contains(cause), "{message}");
    }
    for protocol in PROTOCOLS {
        setup.drop_in(&format!("[mqtt]\nca_file = \"../pasted.crt\"\n{identity}\nprotocol = {protocol:?}"));
        setup.succeed(&["reload"]);
        assert_eq!(broker.caller().ask(json!({ "prompt": "Hi" }))["text"], "Hello there.");
        setup.drop_in("[mqtt]\nca_file = \"../other.crt\"");
        setup.succeed(&["reload"]);
        wait_for_failure("UnknownIssuer");
    }
}
