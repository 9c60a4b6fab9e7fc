//! Dutch.

use std::sync::{LazyLock, OnceLock};

use text2num::Language;

use super::Sense::{
    All, And, Article, By, Colour, Condition, Copula, Does, Done, Except, Filler, Floor, Here, Later, Level, Me, Modal,
    Negation, Now, Of, One, Preposition, Pronoun, Question, Reason, Request, Setting, Step, Subject, Toward, Verb,
};
use super::{Deed, Direction, Lexicon, Phrases};
use crate::home::kind::Kind;

pub static DUTCH: Lexicon = Lexicon {
    numbers: LazyLock::new(Language::dutch),
    has_compounds: true,
    phrases: Phrases {
        done: "Gedaan",
        failed: "Sorry, dat is niet gelukt",
        unable: "Sorry, dat kan ik niet.",
        not_found: "Sorry, ik kan {} in dit huis niet vinden.",
        which: "Welke bedoel je?",
        which_of: "Welke bedoel je: {}?",
        or: "of",
        unchanged: "Ik heb niets veranderd.",
    },
    classes: &[
        (
            Verb,
            "zet zetten doe doen schakel schakelen maak stel instellen verander aanzetten aandoen inschakelen \
             uitzetten uitdoen uitschakelen open openen opendoen sluit sluiten dichtdoen vergrendel vergrendelen \
             ontgrendel ontgrendelen start starten stop stoppen pauzeer pauzeren hervat speel sla demp dim verhoog \
             verlaag voeg toevoegen verwijder annuleer activeer deactiveer stuur laat",
        ),
        (Toward(Direction::On), "aan aanzetten aandoen inschakelen activeer"),
        (Toward(Direction::Off), "uit uitzetten uitdoen uitschakelen deactiveer"),
        (Toward(Direction::Open), "open openen opendoen"),
        (Toward(Direction::Close), "sluit sluiten dicht dichtdoen"),
        (Toward(Direction::Lock), "vergrendel vergrendelen op_slot"),
        (Toward(Direction::Unlock), "ontgrendel ontgrendelen van_het_slot"),
        (Does(Deed::Pause), "stop pauzeer pauzeren"),
        (Does(Deed::Resume), "speel hervat"),
        (Does(Deed::Next), "volgende"),
        (Does(Deed::Previous), "vorige"),
        (Does(Deed::Mute), "demp"),
        (Does(Deed::Add), "voeg toevoegen"),
        (Does(Deed::Remove), "verwijder"),
        (Setting, "stand procent helemaal omhoog omlaag"),
        (Level, "half helft maximum minimum hoger lager harder zachter feller beetje"),
        (Step, "omhoog omlaag dim verhoog verlaag"),
        (By, "met"),
        (Of(Kind::Light), "helderheid kleur feller dim"),
        (Of(Kind::Climate), "temperatuur graad graden"),
        (Of(Kind::Media), "volume geluid harder zachter"),
        (Of(Kind::Fan), "snelheid"),
        (Of(Kind::Blind), "positie"),
        (Colour, "rood groen blauw geel oranje paars roze wit"),
        (
            Filler,
            "alsjeblieft alstublieft graag bedankt ok ja nu even eens maar weer ook me mij terug verder toe over af \
             kamer volgende vorige basis basisstation",
        ),
        (Article, "de het een mijn onze ons zijn deze dit die dat"),
        (Preposition, "in op van aan uit naar bij voor met tot"),
        (And, "en dan en_dan"),
        (All, "alle alles overal beide huis hele_huis"),
        (Here, "hier deze_kamer"),
        (Pronoun, "hem ze"),
        (Except, "behalve"),
        (Negation, "niet nooit geen"),
        (
            Question,
            "wat wie hoe waar wanneer waarom welke welk hoeveel is zijn staat staan was heb heeft vertel zeg weten \
             vertellen",
        ),
        (Copula, "is staat staan was waren ben heb heeft hebben vind"),
        (Subject, "ik we wij hij zij je jij"),
        (Request, "kun_je kan_je kunt_u wil_je zou_je ik_wil"),
        (Later, "seconde seconden minuut minuten uur later morgen vanavond straks"),
        (Condition, "als indien"),
        (Reason, "want omdat"),
        (Floor, "boven beneden begane_grond eerste_verdieping tweede_verdieping kelder zolder"),
        (One, "één"),
        (
            Done,
            "aangezet uitgezet ingeschakeld uitgeschakeld aangedaan uitgedaan gezet ingesteld geopend gesloten \
             vergrendeld ontgrendeld gestart gestopt gepauzeerd gedimd toegevoegd verwijderd geactiveerd gedaan",
        ),
        (Me, "ik"),
        (Now, "nu inmiddels succesvol al"),
        (Modal, "kan zou wil wilt als of"),
    ],
    kinds: &[
        (Kind::Light, "licht lamp verlichting", "lichten lampen"),
        (Kind::Switch, "schakelaar stekker stopcontact", "schakelaars"),
        (Kind::Fan, "ventilator", "ventilatoren"),
        (Kind::Curtain, "gordijn", "gordijnen"),
        (Kind::Blind, "rolluik rolgordijn jaloezie zonwering", "rolluiken jaloezieën"),
        (Kind::Window, "raam", "ramen"),
        (Kind::Door, "deur", "deuren"),
        (Kind::Gate, "poort hek", ""),
        (Kind::Lock, "slot", "sloten"),
        (Kind::Valve, "klep kraan", "kleppen"),
        (Kind::Media, "muziek nummer liedje", ""),
        (Kind::Speaker, "speaker luidspreker", "speakers luidsprekers"),
        (Kind::Television, "tv televisie", ""),
        (Kind::Vacuum, "stofzuiger robotstofzuiger", ""),
        (Kind::Climate, "thermostaat verwarming", ""),
        (Kind::Humidifier, "luchtbevochtiger", ""),
        (Kind::Mower, "grasmaaier", ""),
        (Kind::List, "lijst lijstje", "lijsten"),
        (Kind::Scene, "scène", "scènes"),
        (Kind::Timer, "timer", "timers"),
    ],
    rooms: [
        "keuken",
        "woonkamer huiskamer",
        "eetkamer",
        "slaapkamer",
        "badkamer",
        "kantoor werkkamer",
        "gang hal",
        "garage",
        "tuin",
    ],
    index: OnceLock::new(),
};
