//! French.

use std::sync::{LazyLock, OnceLock};

use text2num::Language;

use super::Sense::{
    All, And, Article, By, Colour, Condition, Copula, Does, Done, Except, Filler, Floor, Here, Later, Level, Me, Modal,
    Negation, Now, Of, One, Preposition, Pronoun, Question, Reason, Request, Setting, Step, Subject, Toward, Verb,
};
use super::{Deed, Direction, Lexicon, Phrases};
use crate::home::kind::Kind;

pub static FRENCH: Lexicon = Lexicon {
    numbers: LazyLock::new(Language::french),
    has_compounds: false,
    phrases: Phrases {
        done: "C'est fait",
        failed: "Désolé, cela n'a pas fonctionné",
        unable: "Désolé, je ne peux pas faire cela.",
        not_found: "Désolé, je ne trouve pas {} dans cette maison.",
        which: "De quel appareil s'agit-il ?",
        which_of: "Lequel : {} ?",
        or: "ou",
        unchanged: "Je n'ai rien changé.",
    },
    classes: &[
        (
            Verb,
            "allume allumez allumer éteins éteint éteignez éteindre mets met mettez mettre règle réglez régler change \
             changer ouvre ouvrez ouvrir ferme fermez fermer verrouille verrouillez verrouiller déverrouille \
             déverrouillez déverrouiller démarre démarrer lance lancer arrête arrêtez arrêter stoppe reprends \
             reprendre joue jouer passe passer coupe couper baisse baissez baisser monte montez monter augmente \
             augmenter diminue diminuer tamise ajoute ajoutez ajouter supprime supprimer retire enlève annule active \
             activer désactive désactiver renvoie envoie pause",
        ),
        (Toward(Direction::On), "allume allumez allumer active activer"),
        (Toward(Direction::Off), "éteins éteint éteignez éteindre désactive désactiver"),
        (Toward(Direction::Open), "ouvre ouvrez ouvrir"),
        (Toward(Direction::Close), "ferme fermez fermer"),
        (Toward(Direction::Lock), "verrouille verrouillez verrouiller"),
        (Toward(Direction::Unlock), "déverrouille déverrouillez déverrouiller"),
        (Does(Deed::Pause), "arrête stoppe pause"),
        (Does(Deed::Resume), "joue reprends reprendre"),
        (Does(Deed::Next), "suivant suivante"),
        (Does(Deed::Previous), "précédent précédente"),
        (Does(Deed::Mute), "sourdine"),
        (Does(Deed::Add), "ajoute ajoutez ajouter"),
        (Does(Deed::Remove), "supprime supprimer retire enlève"),
        (Setting, "niveau pour_cent pourcent fond sourdine clé"),
        (Level, "moitié maximum minimum plus moins peu"),
        (Step, "baisse baissez baisser monte montez monter augmente augmenter diminue diminuer tamise"),
        (By, "de"),
        (Of(Kind::Light), "luminosité couleur tamise"),
        (Of(Kind::Climate), "température degré degrés"),
        (Of(Kind::Media), "volume son fort"),
        (Of(Kind::Fan), "vitesse"),
        (Of(Kind::Blind), "position"),
        (Colour, "rouge vert bleu jaune orange violet rose blanc"),
        (
            Filler,
            "s_il_te_plaît s_il_vous_plaît stp svp merci ok oui maintenant aussi encore moi nous pièce suivant \
             suivante précédent précédente base station marche route",
        ),
        (Article, "le la les l un une mon ma mes notre nos sa ce cet cette ces"),
        (Preposition, "de du des d dans à au aux en sur pour par"),
        (And, "et puis et_puis"),
        (All, "tout tous toutes partout maison"),
        (Here, "ici cette_pièce"),
        (Pronoun, "ça cela"),
        (Except, "sauf"),
        (Negation, "ne n pas jamais"),
        (
            Question,
            "que qu quel quelle quels quelles qui quand où pourquoi comment combien est est_ce_que est_ce_qu sont \
             y_a_t_il dis dites dire raconte explique savoir",
        ),
        (Copula, "est sont était étaient suis ai a avons fait c_est"),
        (Subject, "je j on il elle ils tu vous"),
        (
            Request,
            "peux_tu pouvez_vous pourrais_tu pourriez_vous tu_peux est_ce_que_tu_peux je_veux je_voudrais j_aimerais",
        ),
        (Later, "seconde secondes minute minutes heure heures demain plus_tard ce_soir"),
        (Condition, "si"),
        (Reason, "parce_que parce_qu car"),
        (Floor, "étage en_haut en_bas rez_de_chaussée premier_étage deuxième_étage sous_sol grenier"),
        (One, "un une"),
        (
            Done,
            "allumé allumée allumés allumées éteint éteinte éteints éteintes mis réglé réglée ouvert ouverte fermé \
             fermée fermés verrouillé verrouillée déverrouillé déverrouillée démarré lancé arrêté baissé augmenté \
             ajouté ajoutée supprimé activé désactivé c_est_fait",
        ),
        (Me, "je j"),
        (Now, "maintenant été désormais déjà"),
        (Modal, "peux pourrais voulez veux souhaitez si"),
    ],
    kinds: &[
        (Kind::Light, "lumière lampe éclairage", "lumières lampes"),
        (Kind::Switch, "interrupteur prise", "prises"),
        (Kind::Fan, "ventilateur", "ventilateurs"),
        (Kind::Curtain, "rideau", "rideaux"),
        (Kind::Blind, "volet store", "volets stores"),
        (Kind::Window, "fenêtre", "fenêtres"),
        (Kind::Door, "porte", "portes"),
        (Kind::Gate, "portail", ""),
        (Kind::Lock, "serrure verrou", "serrures"),
        (Kind::Valve, "vanne", "vannes"),
        (Kind::Media, "musique chanson morceau piste lecture", ""),
        (Kind::Speaker, "enceinte haut_parleur", "enceintes haut_parleurs"),
        (Kind::Television, "télé télévision tv", ""),
        (Kind::Vacuum, "aspirateur", ""),
        (Kind::Climate, "thermostat chauffage", ""),
        (Kind::Humidifier, "humidificateur", ""),
        (Kind::Mower, "tondeuse", ""),
        (Kind::List, "liste", "listes"),
        (Kind::Scene, "scène", "scènes"),
        (Kind::Timer, "minuteur minuterie", "minuteurs"),
    ],
    rooms: [
        "cuisine",
        "salon séjour",
        "salle_à_manger",
        "chambre chambres",
        "salle_de_bain salle_de_bains",
        "bureau",
        "couloir",
        "garage",
        "jardin",
    ],
    index: OnceLock::new(),
};
