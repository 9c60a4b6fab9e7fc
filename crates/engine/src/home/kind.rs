//! The kinds of device that people name, in terms of Home Assistant's domains and device classes.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Light,
    Lamp,
    Switch,
    Fan,
    Curtain,
    Blind,
    Window,
    Door,
    Gate,
    Lock,
    Valve,
    Media,
    Speaker,
    Television,
    Vacuum,
    Climate,
    Humidifier,
    Mower,
    List,
    Scene,
    Timer,
}

impl Kind {
    pub fn domains(self) -> &'static [&'static str] {
        match self {
            Self::Light | Self::Lamp => &["light"],
            Self::Switch => &["switch", "input_boolean"],
            Self::Fan => &["fan"],
            Self::Curtain | Self::Blind | Self::Window | Self::Gate => &["cover"],
            Self::Door => &["cover", "lock"],
            Self::Lock => &["lock"],
            Self::Valve => &["valve"],
            Self::Media | Self::Speaker | Self::Television => &["media_player"],
            Self::Vacuum => &["vacuum"],
            Self::Climate => &["climate"],
            Self::Humidifier => &["humidifier"],
            Self::Mower => &["lawn_mower"],
            Self::List => &["todo"],
            Self::Scene => &["scene"],
            Self::Timer => &[],
        }
    }

    /// For a kind that is only a part of its domain. The prompt does not give a device's class, but Home Assistant can
    /// filter by it.
    pub fn device_classes(self) -> &'static [&'static str] {
        match self {
            Self::Curtain => &["curtain"],
            Self::Blind => &["blind", "shade", "shutter", "awning"],
            Self::Window => &["window"],
            Self::Door => &["door", "garage"],
            Self::Gate => &["gate", "garage"],
            Self::Speaker => &["speaker", "receiver"],
            Self::Television => &["tv", "projector"],
            _ => &[],
        }
    }

    /// Whether one device can be both.
    pub fn overlaps(self, other: Self) -> bool {
        self == other || self.device_classes().is_empty() || other.device_classes().is_empty()
    }
}
