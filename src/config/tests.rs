use std::fs;

use promptd_axera::{Npu, Npus};
use promptd_board::ProfileSource;
use promptd_config_reader::MAX_FILE_BYTES;
use tempfile::TempDir;

use super::*;

const CHAT: &str = "[[model]]\nname = \"chat\"\npath = \"/m/chat.gguf\"\n";

const FULL: &str = r#"state_dir = "/s"
runtime_dir = "/r"
strict = true
default_model = "big"

[board]
profile = "rk3588"
sysroot = "/fake"
cpus = [7, 4]
reserve_mb = 300

[[model]]
name = "chat"
path = "/m/chat.gguf"

[[model]]
name = "big"
path = "/m/big.gguf"
device = "axcl:1"
context = 2048
kv_cache = "f16"
draft = "/m/small.gguf"
max_queue = 4
projector = "/m/eye.gguf"
image_tokens = 64
image_prompt = "Who?"
home_assistant = false
system = """
Be brief.
Be kind."""
temperature = 1
max_tokens = 64
think = true
schema = '{"maxItems": 2}'

[mqtt]
url = "mqtt://broker:1884"
node = "kitchen"
username = "u"
client_id = "c"
keepalive_s = 10
protocol = "3.1.1"
reply_prefixes = ["robot/"]

[dbus]
bus = "session"
"#;

/// A folder with a main file and drop-ins.
struct Folder(TempDir);

impl Folder {
    fn new(main: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        fs::create_dir(folder.path("promptd.d")).unwrap();
        folder.with("promptd.toml", main)
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn load(&self) -> Result<Config, String> {
        let prefix = format!("{}/", self.0.path().display());
        Config::load(Some(&self.path("promptd.toml"))).map_err(|error| error.to_string().replace(&prefix, ""))
    }
}

fn load(main: &str) -> Result<Config, String> {
    Folder::new(main).load()
}

#[test]
fn every_key_is_read() {
    let config = load(FULL).unwrap();
    assert_eq!((config.state_dir.to_str(), config.runtime_dir.to_str()), (Some("/s"), Some("/r")));
    assert_eq!(config.socket_dirs, [Path::new("/r")]);
    assert_eq!(config.default_model, 1);
    assert_eq!(config.board.profile.unwrap().value, ProfileSource::BuiltIn("rk3588".into()));
    assert_eq!(config.board.sysroot.unwrap().value, Path::new("/fake"));
    assert_eq!((config.board.cpus.unwrap().value, config.board.reserve_mb), (vec![4, 7], Some(300)));
    let defaults = Defaults {
        system: Some("Be brief.\nBe kind.".into()),
        options: promptd_engine::Options {
            temperature: Some(1.0),
            max_tokens: Some(64),
            think: Some(true),
            home_assistant: Some(false),
            ..Default::default()
        },
        schema: promptd_engine::Schema::new(&serde_json::json!({ "maxItems": 2 })).ok(),
        image_prompt: Some("Who?".into()),
    };
    let projector = Projector::File("/m/eye.gguf".into());
    let big = Model { projector, image_tokens: Some(64), ..Model::new("big", "/m/big.gguf") };
    let big = Model { kv_cache: KvCache::F16, draft: Some("/m/small.gguf".into()), ..big };
    let big =
        Model { device: Device::Axera(Npu::CardIndex(1).into()), context: Some(2048), max_queue: 4, defaults, ..big };
    assert_eq!(config.models, [Model::new("chat", "/m/chat.gguf"), big]);
    let mqtt = config.mqtt.unwrap();
    assert_eq!((mqtt.host.as_str(), mqtt.port, mqtt.keepalive_s, mqtt.protocol), ("broker", 1884, 10, Protocol::V311));
    assert_eq!([mqtt.node, mqtt.username, mqtt.client_id].map(Option::unwrap), ["kitchen", "u", "c"]);
    assert_eq!(mqtt.reply_prefixes, ["robot/"]);
    assert_eq!(config.dbus.unwrap().bus, Bus::Session);
}

#[test]
fn a_transport_is_on_when_its_table_is_present() {
    let config = load("").unwrap();
    assert_eq!((config.mqtt, config.dbus, config.board), (None, None, BoardSettings::AUTO));
    let config = load("[mqtt]\n[dbus]").unwrap();
    let mqtt = config.mqtt.unwrap();
    assert_eq!((mqtt.host.as_str(), mqtt.port, mqtt.protocol), ("127.0.0.1", 1883, Protocol::V5));
    assert_eq!(mqtt.reply_prefixes, ["promptd/"]);
    assert_eq!(config.dbus.unwrap().bus, Bus::System);
}

#[test]
fn an_untidy_file_reads_as_the_clean_one() {
    let folder = Folder::new(FULL);
    let clean = folder.load().unwrap();
    let untidy = format!("\u{feff}{FULL}")
        .replace('\n', "\r\n")
        .replace("[mqtt]", "[ MQTT ]")
        .replace("max_queue", "Max_Queue")
        .replace("\"axcl:1\"", "\" AXCL: 1 \"")
        .replace("\"f16\"", "\"F16\"")
        .replace("\"rk3588\"", "\"RK3588 \"")
        .replace("default_model = \"big\"", "default_model = \" Big\"")
        .replace("/m/big.gguf", " /m/big.gguf\t")
        .replace("mqtt://broker:1884", "MQTT://Broker:1884/ ")
        .replace("\"session\"", "\"Session\"");
    assert_eq!(folder.with("promptd.toml", untidy).load().unwrap(), clean);
}

#[test]
fn each_mistake_gets_one_message_with_its_line_and_the_fix() {
    let model = |line: &str| format!("{CHAT}{line}");
    let mqtt = |line: &str| format!("[mqtt]\n{line}");
    let cases = [
        (model("device = \"rknup\""), "4: device cannot be \"rknup\"; did you mean \"rknpu\"?"),
        (model("device = \"axcl\""), "4: device cannot be \"axcl\"; did you mean \"axcl:0\"?"),
        (model("device = \"vulkan\""), "4: device cannot be \"vulkan\"; use one of: auto, cpu, rknpu,"),
        (model("device = \"axcl:first\""), "4: device cannot be \"axcl:first\"; a card's index is a number"),
        ("[rknpu]\noffload = \"alway\"".into(), "2: offload cannot be \"alway\"; did you mean \"always\"?"),
        ("[rknpu]\ncores = [1, 1]".into(), "2: cores names core 1 twice"),
        ("[rknpu]\ncores = []".into(), "2: cores must name a core"),
        ("[rknpu]\ncores = [3]".into(), "2: cores "),
        (model("contxet = 512"), "4: unknown key \"contxet\" in [[model]]; did you mean \"context\"?"),
        (model("strict = false"), "4: unknown key \"strict\" in [[model]]; it belongs above the first table"),
        (model("context = \"512\""), "4: context must be a whole number from 16 to 16777216, not text in quotes"),
        (model("max_queue = -1"), "4: max_queue must be a whole number from 1 to 4096, not -1"),
        (model("temperature = nan"), "4: temperature must be a number from 0 to 2, not NaN"),
        (model("kv_cache = \"turbo\""), "4: kv_cache cannot be \"turbo\"; use one of: auto, f16, q8_0"),
        (model("context = 99999999999999999999"), "4: the number is too large"),
        (model("Name = \"other\""), "4: \"name\" is already set, at promptd.toml:2"),
        (model("device = cpu"), "4: not valid TOML: "),
        (model(CHAT), "4: a model named \"chat\" is already at promptd.toml:1"),
        (model("\n[[model]]\nname = \"b\""), "5: [[model]] needs a path"),
        (CHAT.replace("path", "pth"), "3: unknown key \"pth\" in [[model]]; did you mean \"path\"?"),
        (CHAT.replace("/m", "~"), "3: path starts with ~"),
        (CHAT.replace("[[model]]", "[model]"), "1: model must be written as tables headed [[model]]"),
        (CHAT.replace("model", "models"), "1: unknown key \"models\" in the top level; did you mean \"model\"?"),
        (
            format!("default_model = \"caht\"\n{CHAT}"),
            "1: default_model is \"caht\", but no [[model]] has that name; did",
        ),
        (format!("context = 512\n{CHAT}"), "1: unknown key \"context\" in the top level; it belongs in [[model]]"),
        ("mqtt = true".into(), "1: mqtt must be a table headed [mqtt], not true"),
        ("[board]\ncpus = [4, 4]".into(), "2: cpus names CPU 4 twice"),
        ("[board]\ncpus = []".into(), "2: cpus must name a CPU"),
        ("[board]\ncpus = [4096]".into(), "2: cpus has an item that must be a whole number from 0 to 1023"),
        ("[dbus]\nbus = \"sytem\"".into(), "2: bus cannot be \"sytem\"; did you mean \"system\"?"),
        ("[dbus]\nbus = \"unix:\"".into(), "2: bus is not a D-Bus address"),
        (mqtt("url = \"broker:1883\""), "2: url must look like"),
        (mqtt("url = \"mqtt://broker:99999\""), "2: url must look like"),
        (mqtt("url = \"mqtt://broker/topic\""), "2: url must look like"),
        (mqtt("ca_file = \"ca.crt\""), "2: ca_file is for TLS"),
        (mqtt("discovery_prefix = \"$SYS\""), "2: discovery_prefix"),
        (mqtt("url = \"mqtt://me:secret@broker\""), "2: url must not hold a user or a password"),
        (mqtt("password = \"secret\""), "2: unknown key \"password\" in [mqtt]; did you mean \"password_file\"?"),
        (mqtt("password = secret"), "2: not valid TOML"),
        (mqtt("password_file = \"p\""), "2: password_file needs a username"),
        (mqtt("node = \"Fleet\""), "2: node cannot be \"fleet\""),
        (mqtt("node = \"a/#\""), "2: node cannot be \"a/#\""),
        (mqtt("protocol = \"3.1\""), "2: protocol cannot be \"3.1\"; did you mean \"3.1.1\"?"),
        (mqtt("reply_prefixes = [\"robot/#\"]"), "2: reply_prefixes has an item that holds a wildcard"),
    ];
    for (text, expected) in cases {
        let error = load(&text).unwrap_err();
        assert!(error.starts_with(&format!("promptd.toml:{expected}")), "{text}\ngave: {error}");
        assert!(!error.contains('\n') && !error.contains("secret"), "{text}\ngave: {error}");
    }
}

#[test]
fn a_pasted_character_that_looks_right_is_named() {
    assert!(load("strict\u{a0}= true").unwrap_err().ends_with("special space"));
    assert!(load("state_dir = \u{201c}/s\u{201d}").unwrap_err().ends_with("curly quote"));
}

#[test]
fn all_mistakes_are_reported_at_once_in_file_order() {
    let error = load(&format!("stat_dir = \"/s\"\n{CHAT}think = 1\n[dbus]\nbus = 2")).unwrap_err();
    let lines: Vec<_> = error.lines().map(|line| line.split(':').nth(1).unwrap()).collect();
    assert_eq!(lines, ["1", "5", "7"]);
}

#[test]
fn a_library_is_a_path_only_if_it_has_a_slash() {
    let library = |name: &str| load(&format!("[rknpu]\nlibrary = {name:?}")).unwrap().rknpu.library;
    assert_eq!(library("librknnrt.so.2"), Path::new("librknnrt.so.2"));
    assert!(library("./librknnrt.so").is_absolute());
}

#[test]
fn devices_and_brokers_are_read_in_each_of_their_forms() {
    for (name, device) in [
        ("cpu", Device::Cpu),
        ("rknpu", Device::Rknpu),
        ("axera-soc", Device::Axera(Npu::Soc.into())),
        ("axcl:1, 0", Device::Axera(Npus::new(&[Npu::CardIndex(1), Npu::CardIndex(0)]).unwrap())),
        ("axcl@3,axcl@81:00.0", Device::Axera(Npus::new(&[Npu::CardBus(3), Npu::CardBus(129)]).unwrap())),
        ("axcl@16", Device::Axera(Npu::CardBus(16).into())),
        ("axcl@0x81", Device::Axera(Npu::CardBus(129).into())),
        ("axcl@10:00.0", Device::Axera(Npu::CardBus(16).into())),
        ("axcl@0000:0A:00.0", Device::Axera(Npu::CardBus(10).into())),
    ] {
        assert_eq!(load(&format!("{CHAT}device = \"{name}\"")).unwrap().models[0].device, device);
    }
    for (url, host, port) in [("mqtt://a.lan", "a.lan", 1883), ("mqtt://[::1]:7", "[::1]", 7)] {
        let mqtt = load(&format!("[mqtt]\nurl = \"{url}\"\nprotocol = 5")).unwrap().mqtt.unwrap();
        assert_eq!((mqtt.host.as_str(), mqtt.port), (host, port));
    }
}

#[test]
fn leniency_covers_unknown_keys_and_nothing_else() {
    let lenient = |text: &str| Folder::new(text).with("promptd.d/a.toml", "strict = false").load();
    let config = lenient(&format!("{CHAT}colour = 1\n[future]\nkey = 2")).unwrap();
    assert_eq!((config.models.len(), config.warnings.len()), (1, 2));
    assert!(config.warnings[0].to_string().contains("promptd.toml:4: unknown key \"colour\""));
    assert!(lenient(&format!("{CHAT}device = \"rknup\"")).unwrap_err().contains("rknpu"));
    assert!(lenient(&CHAT.replace("name", "nmae")).unwrap_err().contains("did you mean \"name\""));
}

#[test]
fn drop_ins_amend_and_add_in_name_order() {
    let folder = Folder::new(&format!("{CHAT}context = 100\nmax_queue = 2\n[mqtt]\nnode = \"a\"\nusername = \"u\""))
        .with(
            "promptd.d/20.toml",
            "[[model]]\nname = \"CHAT\"\ncontext = 300\n[[model]]\nname = \"b\"\npath = \"b.gguf\"",
        )
        .with(
            "promptd.d/10.toml",
            "default_model = \"b\"\n[[model]]\nname = \"chat\"\ncontext = 200\n[mqtt]\nnode = \"z\"",
        )
        .with("promptd.d/30.toml.dpkg-old", "not read")
        .with("promptd.d/.#20.toml", "not read");
    let config = folder.load().unwrap();
    let chat = Model { context: Some(300), max_queue: 2, ..Model::new("chat", "/m/chat.gguf") };
    assert_eq!(config.models, [chat, Model::new("b", folder.path("promptd.d/b.gguf"))]);
    assert_eq!((config.default_model, config.files.len()), (1, 3));
    let mqtt = config.mqtt.unwrap();
    assert_eq!((mqtt.node.as_deref(), mqtt.username.as_deref()), (Some("z"), Some("u")));
}

#[test]
fn a_mistake_is_blamed_on_the_file_that_made_it() {
    let error = |main: &str, drop_in: &str| Folder::new(main).with("promptd.d/a.toml", drop_in).load().unwrap_err();
    assert!(error(CHAT, "\n[[model]]\nname = \"chat\"\ndevice = \"cpi\"").starts_with("promptd.d/a.toml:4: device"));
    assert!(error(CHAT, "\n\ndefault_model = \"x\"").starts_with("promptd.d/a.toml:3: default_model"));
    assert!(error(CHAT, "[[model]]\nname = \"caht\"").starts_with("promptd.d/a.toml:1: [[model]] needs a path"));
    assert!(error(&CHAT.replace("[[model]]", "[model]"), CHAT).starts_with("promptd.toml:1: model must be"));
}

#[test]
fn the_password_is_read_on_demand_as_an_editor_saves_it() {
    let password = |folder: &Folder| folder.load().unwrap().mqtt.unwrap().password().map_err(|error| error.to_string());
    let folder = Folder::new("[mqtt]\nusername = \"u\"\npassword_file = \"pw\"");
    assert!(password(&folder).unwrap_err().contains("promptd.toml:3: password_file"));
    let folder = folder.with("pw", "\u{feff}open sesame \r\n");
    assert_eq!(password(&folder).unwrap().unwrap(), "open sesame ");
    assert!(password(&folder.with("pw", "u\nsecret\n")).unwrap_err().ends_with("one line, the password alone"));
}

#[test]
fn limits_are_enforced() {
    let huge = "#".repeat(MAX_FILE_BYTES as usize + 1);
    assert!(load(&huge).unwrap_err().contains("limit of 256 KiB"));
    let models: String = (0..=layers::MAX_MODELS).map(|n| CHAT.replace("chat", &format!("m{n}"))).collect();
    assert!(load(&models).unwrap_err().contains("limit of 32 models"));
    let many = (0..=layers::MAX_DROP_INS).fold(Folder::new(""), |all, n| all.with(&format!("promptd.d/{n}.toml"), ""));
    assert!(many.load().unwrap_err().contains("limit of 64 files"));
    assert!(load(&format!("a = {}{}", "[".repeat(40), "]".repeat(40))).unwrap_err().contains("nested"));
    assert!(load(&format!("a = {}", "[".repeat(100_000))).unwrap_err().contains("not valid TOML"));
    let unknown: String = (0..1000).map(|n| format!("k{n} = 1\n")).collect();
    assert!(load(&unknown).unwrap_err().ends_with("and 980 more problems"));
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let folder = Folder::new("").with("promptd.toml", b"\xff\xfes\0");
    assert!(folder.load().unwrap_err().starts_with("promptd.toml: cannot be read: it is not UTF-8"));
    let error = Config::load(Some(&folder.path("absent.toml"))).unwrap_err().to_string();
    assert!(error.contains("absent.toml: cannot be read: No such file"), "{error}");
}

#[test]
fn a_damaged_file_never_panics_and_is_always_named() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut folder = Folder::new("");
    for _ in 0..500 {
        let mut text: Vec<char> = FULL.chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            text[at] = random.choice("\"[]=.,:@\n 0-é{".chars().collect::<Vec<_>>()).unwrap();
        }
        folder = folder.with("promptd.toml", String::from_iter(text));
        if let Err(error) = folder.load() {
            assert!(error.starts_with("promptd.toml:"), "{error}");
        }
    }
}

#[test]
fn default_folders_follow_the_user_and_the_unit() {
    let dirs = |is_root, variables: &[(&str, &str)]| {
        let dirs = Dirs::new(is_root, |name| variables.iter().find(|(key, _)| *key == name).map(|(_, v)| v.into()));
        assert_eq!((&dirs.search[0], dirs.search.last().unwrap().to_str()), (&dirs.runtime, Some("/run/promptd")));
        [dirs.state, dirs.runtime].map(|dir| dir.display().to_string())
    };
    let user = [("HOME", "/h"), ("XDG_RUNTIME_DIR", "/run/user/7"), ("XDG_STATE_HOME", "relative")];
    assert_eq!(dirs(true, &user), ["/var/lib/promptd", "/run/promptd"]);
    assert_eq!(dirs(false, &user), ["/h/.local/state/promptd", "/run/user/7/promptd"]);
    assert_eq!(dirs(false, &[("XDG_STATE_HOME", "/x")]), ["/x/promptd", "/x/promptd"]);
    let unit = [("HOME", "/h"), ("STATE_DIRECTORY", "/var/lib/promptd"), ("RUNTIME_DIRECTORY", "/run/promptd")];
    assert_eq!(dirs(false, &unit), ["/var/lib/promptd", "/run/promptd"]);
    assert_eq!(dirs(false, &[("RUNTIME_DIRECTORY", "/run/satellite")]), ["/var/lib/promptd", "/run/promptd"]);
}
