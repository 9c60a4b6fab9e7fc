//! German.

use std::sync::{LazyLock, OnceLock};

use text2num::Language;

use super::Sense::{
    All, And, Article, By, Colour, Condition, Copula, Does, Done, Except, Filler, Floor, Here, Later, Level, Me, Modal,
    Negation, Now, Of, One, Preposition, Pronoun, Question, Reason, Request, Setting, Step, Subject, Toward, Verb,
};
use super::{Deed, Direction, Lexicon, Phrases};
use crate::home::kind::Kind;

pub static GERMAN: Lexicon = Lexicon {
    numbers: LazyLock::new(Language::german),
    has_compounds: true,
    phrases: Phrases {
        done: "Erledigt",
        failed: "Das hat leider nicht geklappt",
        unable: "Das kann ich leider nicht.",
        not_found: "Ich finde {} in diesem Zuhause leider nicht.",
        which: "Welches Gerät meinst du?",
        which_of: "Welches meinst du: {}?",
        or: "oder",
        unchanged: "Ich habe nichts geändert.",
    },
    classes: &[
        (
            Verb,
            "schalte schalt schalten mach mache machen stell stelle stellen setze setz setzen dreh drehe drehen fahr \
             fahre fahren zieh ziehe ändere einschalten anschalten anmachen ausschalten abschalten ausmachen öffne \
             öffnen aufmachen schließe schließ schliesse schließen zumachen verriegle verriegele verriegeln \
             abschließen entriegle entriegele entriegeln aufschließen sperre sperr entsperre starte starten stoppe \
             stopp stoppen halte anhalten pausiere pausieren pause fortsetzen spiele spiel spielen überspringe \
             überspringen dimme dimmen erhöhe erhöhen verringere reduziere senke füge hinzufügen schreibe schreib \
             entferne lösche aktiviere aktivieren deaktiviere deaktivieren schicke schick sende sauge einstellen",
        ),
        (Toward(Direction::On), "an ein einschalten anschalten anmachen aktiviere aktivieren"),
        (Toward(Direction::Off), "aus ausschalten abschalten ausmachen deaktiviere deaktivieren"),
        (Toward(Direction::Open), "öffne öffnen aufmachen auf"),
        (Toward(Direction::Close), "schließe schließ schliesse schließen zumachen zu"),
        (Toward(Direction::Lock), "verriegle verriegele verriegeln abschließen"),
        (Toward(Direction::Unlock), "entriegle entriegele entriegeln aufschließen entsperre"),
        (Does(Deed::Pause), "stopp stoppe anhalten pausiere pausieren pause"),
        (Does(Deed::Resume), "spiel spiele fortsetzen fort"),
        (Does(Deed::Next), "überspringe überspringen nächste nächsten nächstes nächster"),
        (Does(Deed::Previous), "vorherige vorherigen"),
        (Does(Deed::Mute), "stumm"),
        (Does(Deed::Add), "füge hinzufügen schreibe schreib"),
        (Does(Deed::Remove), "entferne lösche"),
        (Setting, "stufe prozent ganz voll volle hoch runter herunter stumm"),
        (
            Level,
            "halb hälfte maximum minimum heller dunkler lauter leiser schneller langsamer wärmer kälter höher \
             niedriger etwas bisschen",
        ),
        (Step, "hoch runter herunter dimme dimmen erhöhe erhöhen verringere reduziere senke"),
        (By, "um"),
        (Of(Kind::Light), "helligkeit farbe heller dunkler dimme dimmen"),
        (Of(Kind::Climate), "temperatur grad wärmer kälter"),
        (Of(Kind::Media), "lautstärke ton lauter leiser"),
        (Of(Kind::Fan), "geschwindigkeit schneller langsamer"),
        (Of(Kind::Blind), "position"),
        (Colour, "rot grün blau gelb orange lila rosa weiß warmweiß"),
        (
            Filler,
            "bitte danke hey ok ja jetzt sofort mal doch noch wieder auch mir uns zurück weiter fort hinzu ab zimmer \
             raum nächste nächsten nächstes nächster vorherige vorherigen basis station ladestation",
        ),
        (
            Article,
            "der die das den dem des ein eine einen einem mein meine meinen meinem meiner unser unsere unserem diese \
             dieses diesen",
        ),
        (Preposition, "in im am an auf aus ein zu zur zum vom von bei beim um für mit"),
        (And, "und dann und_dann sowie"),
        (All, "alle alles allen überall beide haus ganzen_haus"),
        (Here, "hier diesem_raum diesem_zimmer"),
        (Pronoun, "es sie ihn"),
        (Except, "außer ausser bis_auf"),
        (Negation, "nicht nie niemals kein keine keinen"),
        (
            Question,
            "was wer wie wo wann warum wieso welche welcher welches ist sind war waren hat habe haben hast gibt läuft \
             brennt kann soll sag sage erzähl erzähle erkläre wissen sagen",
        ),
        (Copula, "ist sind war waren bin hat habe haben hatte wurde wird sieht gefällt"),
        (Subject, "ich wir er du man jemand"),
        (Request, "kannst_du könntest_du würdest_du können_sie könnten_sie ich_möchte ich_will"),
        (Later, "sekunde sekunden minute minuten stunde stunden später morgen uhr"),
        (Condition, "wenn falls ob"),
        (Reason, "weil denn damit"),
        (Floor, "oben unten erdgeschoss obergeschoss dachgeschoss untergeschoss keller ersten_stock zweiten_stock"),
        (One, "eins"),
        (
            Done,
            "eingeschaltet angeschaltet ausgeschaltet abgeschaltet angemacht ausgemacht gestellt eingestellt gesetzt \
             geändert geöffnet geschlossen verriegelt entriegelt abgeschlossen aufgeschlossen gestartet gestoppt \
             angehalten pausiert gedimmt erhöht hinzugefügt entfernt aktiviert deaktiviert erledigt",
        ),
        (Me, "ich"),
        (Now, "jetzt nun wurde wurden erfolgreich bereits"),
        (Modal, "kann könnte soll möchtest möchten ob wenn falls"),
    ],
    kinds: &[
        (Kind::Light, "licht lampe leuchte beleuchtung", "lichter lampen leuchten"),
        (Kind::Switch, "schalter steckdose", "steckdosen"),
        (Kind::Fan, "ventilator lüfter", "ventilatoren"),
        (Kind::Curtain, "vorhang gardine", "vorhänge gardinen"),
        (Kind::Blind, "rollo rollladen rolladen jalousie markise", "rollos rollläden jalousien"),
        (Kind::Window, "fenster", ""),
        (Kind::Door, "tür", "türen"),
        (Kind::Gate, "tor", "tore"),
        (Kind::Lock, "schloss", "schlösser"),
        (Kind::Valve, "ventil", "ventile"),
        (Kind::Media, "musik lied titel song wiedergabe", ""),
        (Kind::Speaker, "lautsprecher box", "boxen"),
        (Kind::Television, "fernseher tv", ""),
        (Kind::Vacuum, "staubsauger saugroboter sauger", ""),
        (Kind::Climate, "thermostat heizung", "heizungen"),
        (Kind::Humidifier, "luftbefeuchter", ""),
        (Kind::Mower, "rasenmäher mähroboter", ""),
        (Kind::List, "liste", "listen"),
        (Kind::Scene, "szene", "szenen"),
        (Kind::Timer, "timer", ""),
    ],
    rooms: [
        "küche küchen",
        "wohnzimmer",
        "esszimmer",
        "schlafzimmer",
        "badezimmer bad",
        "büro arbeitszimmer",
        "flur diele",
        "garage garagen",
        "garten",
    ],
    index: OnceLock::new(),
};
