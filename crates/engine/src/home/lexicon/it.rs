//! Italian.

use std::sync::{LazyLock, OnceLock};

use text2num::Language;

use super::Sense::{
    All, And, Article, By, Colour, Condition, Copula, Does, Done, Except, Filler, Floor, Here, Later, Level, Me, Modal,
    Negation, Now, Of, One, Preposition, Pronoun, Question, Reason, Request, Setting, Step, Subject, Toward, Verb,
};
use super::{Deed, Direction, Lexicon, Phrases};
use crate::home::kind::Kind;

pub static ITALIAN: Lexicon = Lexicon {
    numbers: LazyLock::new(Language::italian),
    has_compounds: false,
    phrases: Phrases {
        done: "Fatto",
        failed: "Mi dispiace, non ha funzionato",
        unable: "Mi dispiace, non posso farlo.",
        not_found: "Mi dispiace, non trovo {} in questa casa.",
        which: "Quale intendi?",
        which_of: "Quale intendi: {}?",
        or: "o",
        unchanged: "Non ho cambiato nulla.",
    },
    classes: &[
        (
            Verb,
            "accendi accendere spegni spegnere metti mettere imposta impostare regola cambia apri aprire chiudi \
             chiudere blocca bloccare sblocca sbloccare avvia avviare ferma fermare pausa riprendi riproduci suona \
             salta passa silenzia alza alzare abbassa abbassare aumenta diminuisci riduci aggiungi aggiungere rimuovi \
             elimina togli annulla attiva attivare disattiva disattivare manda rimanda fai accendila accendilo \
             spegnila spegnilo",
        ),
        (Toward(Direction::On), "accendi accendere attiva attivare accendila accendilo"),
        (Toward(Direction::Off), "spegni spegnere disattiva disattivare spegnila spegnilo"),
        (Toward(Direction::Open), "apri aprire"),
        (Toward(Direction::Close), "chiudi chiudere"),
        (Toward(Direction::Lock), "blocca bloccare"),
        (Toward(Direction::Unlock), "sblocca sbloccare"),
        (Does(Deed::Pause), "ferma pausa"),
        (Does(Deed::Resume), "riproduci suona riprendi"),
        (Does(Deed::Next), "salta prossimo prossima successivo successiva"),
        (Does(Deed::Previous), "precedente"),
        (Does(Deed::Mute), "silenzia"),
        (Does(Deed::Add), "aggiungi aggiungere"),
        (Does(Deed::Remove), "rimuovi elimina togli"),
        (Setting, "livello per_cento percento chiave"),
        (Level, "metà massimo minimo più meno po"),
        (Step, "alza alzare abbassa abbassare aumenta diminuisci riduci"),
        (By, "di"),
        (Of(Kind::Light), "luminosità colore"),
        (Of(Kind::Climate), "temperatura grado gradi"),
        (Of(Kind::Media), "volume audio"),
        (Of(Kind::Fan), "velocità"),
        (Of(Kind::Blind), "posizione"),
        (Colour, "rosso rossa verde blu giallo arancione viola rosa bianco bianca"),
        (
            Filler,
            "per_favore per_piacere grazie ehi ok sì ora adesso subito anche di_nuovo mi stanza prossimo prossima \
             successivo successiva precedente base partire tornare",
        ),
        (Article, "il lo la i gli le l un una mio mia miei mie nostro nostra sua questo questa"),
        (
            Preposition,
            "di del dello della dell dei delle in nel nello nella nell a al allo alla all su sul sulla da dal dalla \
             per con",
        ),
        (And, "e ed poi e_poi"),
        (All, "tutto tutti tutte tutta ovunque casa"),
        (Here, "qui questa_stanza"),
        (Pronoun, "quello quella"),
        (Except, "tranne eccetto"),
        (Negation, "non mai"),
        (
            Question,
            "che cosa quale quali qual chi quando dove perché come quanto quanta quanti quante è sono c_è dimmi dirmi \
             raccontami spiega sapere",
        ),
        (Copula, "è sono era erano ho ha abbiamo fa piace"),
        (Subject, "io noi lui lei tu"),
        (Request, "puoi potresti può voglio vorrei"),
        (Later, "secondo secondi minuto minuti ore domani più_tardi stasera"),
        (Condition, "se"),
        (Reason, "poiché"),
        (
            Floor,
            "di_sopra di_sotto piano_di_sopra piano_di_sotto piano_terra primo_piano secondo_piano cantina soffitta",
        ),
        (One, "uno"),
        (
            Done,
            "acceso accesa accese spento spenta spente messo impostato impostata aperto aperta chiuso chiusa bloccato \
             bloccata sbloccato sbloccata avviato fermato aggiunto aggiunta rimosso attivato disattivato fatto",
        ),
        (Me, "io ho sto"),
        (Now, "ora adesso stato stata stati state già"),
        (Modal, "posso potrei vuoi desideri se"),
    ],
    kinds: &[
        (Kind::Light, "luce lampada illuminazione", "luci lampade"),
        (Kind::Switch, "interruttore presa", "prese"),
        (Kind::Fan, "ventilatore ventola", "ventilatori"),
        (Kind::Curtain, "tenda", "tende"),
        (Kind::Blind, "tapparella persiana serranda", "tapparelle persiane"),
        (Kind::Window, "finestra", "finestre"),
        (Kind::Door, "porta", "porte"),
        (Kind::Gate, "cancello", ""),
        (Kind::Lock, "serratura", "serrature"),
        (Kind::Valve, "valvola", "valvole"),
        (Kind::Media, "musica canzone brano traccia riproduzione", ""),
        (Kind::Speaker, "altoparlante cassa", "altoparlanti casse"),
        (Kind::Television, "tv televisione televisore", ""),
        (Kind::Vacuum, "aspirapolvere", ""),
        (Kind::Climate, "termostato riscaldamento", ""),
        (Kind::Humidifier, "umidificatore", ""),
        (Kind::Mower, "tosaerba", ""),
        (Kind::List, "lista", "liste"),
        (Kind::Scene, "scena", "scene"),
        (Kind::Timer, "timer", ""),
    ],
    rooms: [
        "cucina",
        "soggiorno salotto",
        "sala_da_pranzo",
        "camera_da_letto camera",
        "bagno",
        "ufficio studio",
        "corridoio",
        "garage",
        "giardino",
    ],
    index: OnceLock::new(),
};
