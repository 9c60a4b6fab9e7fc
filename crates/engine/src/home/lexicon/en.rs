//! English.

use std::sync::{LazyLock, OnceLock};

use text2num::Language;

use super::Sense::{
    All, And, Article, By, Colour, Condition, Copula, Does, Done, Except, Filler, Floor, Here, Later, Level, Me, Modal,
    Negation, Now, Of, One, Preposition, Pronoun, Qualifier, Question, Reason, Request, Setting, Step, Subject, Toward,
    Verb,
};
use super::{Deed, Direction, Lexicon, Phrases};
use crate::home::kind::Kind;

pub static ENGLISH: Lexicon = Lexicon {
    numbers: LazyLock::new(Language::english),
    has_compounds: false,
    phrases: Phrases {
        done: "Done",
        failed: "Sorry, that did not work",
        unable: "Sorry, I cannot do that.",
        not_found: "Sorry, I cannot find {} in this home.",
        which: "Which one do you mean?",
        which_of: "Which one do you mean: {}?",
        or: "or",
        unchanged: "I have not changed anything.",
    },
    classes: &[
        (
            Verb,
            "turn switch put set make change adjust open close shut lock unlock start stop pause unpause resume \
             continue play skip mute unmute dim brighten raise lower increase decrease reduce add remove delete mark \
             complete check_off cancel activate deactivate enable disable power run send return dock clean vacuum mow \
             press bring take go kill cut draw power_up shut_down shut_off power_down roll remind",
        ),
        (Toward(Direction::On), "on activate enable power_up"),
        (Toward(Direction::Off), "off deactivate disable shut_down shut_off power_down"),
        (Toward(Direction::Open), "open"),
        (Toward(Direction::Close), "close shut"),
        (Toward(Direction::Lock), "lock"),
        (Toward(Direction::Unlock), "unlock"),
        (Does(Deed::Pause), "stop pause"),
        (Does(Deed::Resume), "play resume unpause continue"),
        (Does(Deed::Next), "skip next"),
        (Does(Deed::Previous), "previous"),
        (Does(Deed::Mute), "mute"),
        (Does(Deed::Unmute), "unmute"),
        (Does(Deed::Add), "add put remind"),
        (Does(Deed::Remove), "remove delete"),
        (Setting, "level percent per_cent full fully up down way"),
        (
            Level,
            "half halfway quarter bit little low medium high max maximum min minimum brighter dimmer darker louder \
             quieter softer faster slower warmer cooler higher",
        ),
        (Step, "up down dim brighten raise lower increase decrease reduce"),
        (By, "by"),
        (Of(Kind::Light), "brightness colour color brighter dimmer darker dim brighten"),
        (Of(Kind::Climate), "temperature degree degrees celsius fahrenheit warmer cooler"),
        (Of(Kind::Media), "volume sound louder quieter softer"),
        (Of(Kind::Fan), "speed faster slower"),
        (Of(Kind::Blind), "position"),
        (Colour, "red green blue yellow orange purple pink violet white warm cool cold"),
        (
            Filler,
            "please kindly thanks thank_you hey hi ok okay yes now right_now right_away immediately quickly \
             real_quick just again also too as_well back away out completely s t me us for_me some room one next \
             previous last done completed base home base_station charging_station playing cleaning moving item \
             go_ahead to_be",
        ),
        (Qualifier, "back next previous last high low"),
        (Article, "the a an my our your this that these those"),
        (Preposition, "in on at of to from by for into onto with inside as"),
        (And, "and then and_then plus"),
        (All, "all every everything everywhere both whole entire entire_house house"),
        (Here, "here this_room"),
        (Pronoun, "it them"),
        (Except, "except but apart_from other_than but_not"),
        (Negation, "not don didn doesn never no_need"),
        (
            Question,
            "what which who whose when where why how is are was were do does did has have am should shall can could \
             will would isn aren tell say explain know check show read wonder",
        ),
        (
            Copula,
            "is are was were am isn aren wasn has had have been seems looks sounds feels works needs it_s that_s \
             there_s i_m i_ve",
        ),
        (Subject, "i we he she they you someone somebody nobody"),
        (
            Request,
            "you_can you_may can_you could_you would_you will_you can_we could_we can_i_have can_i_get i_want i_need \
             i_d_like i_would_like i_want_you i_need_you i_d_like_you let_s would_you_mind",
        ),
        (Later, "second seconds minute minutes hour hours later tomorrow tonight o_clock until"),
        (Condition, "if unless whether"),
        (Reason, "because so since"),
        (
            Floor,
            "upstairs downstairs ground_floor first_floor second_floor third_floor top_floor main_floor upper_floor \
             lower_floor basement attic",
        ),
        (One, "one"),
        (
            Done,
            "turned switched set changed adjusted opened closed shut locked unlocked started stopped paused resumed \
             skipped muted unmuted dimmed brightened raised lowered increased decreased added removed marked \
             cancelled canceled activated deactivated enabled disabled scheduled sent put done turning switching \
             setting adjusting opening closing locking unlocking starting stopping pausing playing dimming adding \
             removing",
        ),
        (Me, "i ll let_me i_m i_ve"),
        (Now, "now been successfully already"),
        (Modal, "can cannot could would might should may able unable unsure whether if want like"),
    ],
    kinds: &[
        (Kind::Light, "light lighting bulb", "lights bulbs"),
        (Kind::Lamp, "lamp", "lamps"),
        (Kind::Switch, "switch plug socket outlet", "switches plugs sockets outlets"),
        (Kind::Fan, "fan", "fans"),
        (Kind::Curtain, "curtain", "curtains drapes"),
        (Kind::Blind, "blind shade shutter awning", "blinds shades shutters awnings"),
        (Kind::Window, "window", "windows"),
        (Kind::Door, "door", "doors"),
        (Kind::Gate, "gate", "gates"),
        (Kind::Lock, "lock deadbolt", "locks"),
        (Kind::Valve, "valve", "valves"),
        (Kind::Media, "music song track playback player media audio", "songs players"),
        (Kind::Speaker, "speaker soundbar stereo", "speakers"),
        (Kind::Television, "tv television telly", "tvs"),
        (Kind::Vacuum, "vacuum hoover vacuum_cleaner robot_vacuum", "vacuums"),
        (Kind::Climate, "thermostat heating climate", "thermostats"),
        (Kind::Humidifier, "humidifier", "humidifiers"),
        (Kind::Mower, "mower lawn_mower", "mowers"),
        (Kind::List, "list todo to_do", "lists todos"),
        (Kind::Scene, "scene", "scenes"),
        (Kind::Timer, "timer countdown", "timers"),
    ],
    rooms: [
        "kitchen",
        "living_room living",
        "dining_room dining",
        "bedroom bedrooms",
        "bathroom bathrooms",
        "office",
        "hallway hall",
        "garage",
        "garden",
    ],
    index: OnceLock::new(),
};
