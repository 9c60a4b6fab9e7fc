//! Spanish.

use std::sync::{LazyLock, OnceLock};

use text2num::Language;

use super::Sense::{
    All, And, Article, By, Colour, Condition, Copula, Does, Done, Except, Filler, Floor, Here, Later, Level, Me, Modal,
    Negation, Now, Of, One, Preposition, Pronoun, Question, Reason, Request, Setting, Step, Subject, Toward, Verb,
};
use super::{Deed, Direction, Lexicon, Phrases};
use crate::home::kind::Kind;

pub static SPANISH: Lexicon = Lexicon {
    numbers: LazyLock::new(Language::spanish),
    has_compounds: false,
    phrases: Phrases {
        done: "Hecho",
        failed: "Lo siento, no ha funcionado",
        unable: "Lo siento, no puedo hacer eso.",
        not_found: "Lo siento, no encuentro {} en esta casa.",
        which: "¿A cuál te refieres?",
        which_of: "¿A cuál te refieres: {}?",
        or: "o",
        unchanged: "No he cambiado nada.",
    },
    classes: &[
        (
            Verb,
            "enciende encienda encender prende prender apaga apague apagar pon ponga poner ajusta ajustar cambia \
             cambiar abre abra abrir cierra cierre cerrar bloquea bloquear desbloquea desbloquear inicia iniciar \
             arranca empieza detén detener para parar pausa pausar reanuda reanudar reproduce reproducir salta saltar \
             pasa silencia silenciar sube subir baja bajar aumenta reduce atenúa añade añadir agrega agregar quita \
             elimina borra cancela activa activar desactiva desactivar envía manda devuelve enciéndela enciéndelo \
             apágala apágalo",
        ),
        (Toward(Direction::On), "enciende encienda encender prende prender activa activar enciéndela enciéndelo"),
        (Toward(Direction::Off), "apaga apague apagar desactiva desactivar apágala apágalo"),
        (Toward(Direction::Open), "abre abra abrir"),
        (Toward(Direction::Close), "cierra cierre cerrar"),
        (Toward(Direction::Lock), "bloquea bloquear"),
        (Toward(Direction::Unlock), "desbloquea desbloquear"),
        (Does(Deed::Pause), "detén pausa pausar"),
        (Does(Deed::Resume), "reproduce reanuda reanudar"),
        (Does(Deed::Next), "salta saltar siguiente"),
        (Does(Deed::Previous), "anterior"),
        (Does(Deed::Mute), "silencia silenciar"),
        (Does(Deed::Add), "añade añadir agrega agregar"),
        (Does(Deed::Remove), "quita elimina borra"),
        (Setting, "nivel por_ciento llave"),
        (Level, "mitad máximo mínimo más menos poco"),
        (Step, "sube subir baja bajar aumenta reduce atenúa"),
        (By, "en"),
        (Of(Kind::Light), "brillo color atenúa"),
        (Of(Kind::Climate), "temperatura grado grados"),
        (Of(Kind::Media), "volumen sonido"),
        (Of(Kind::Fan), "velocidad"),
        (Of(Kind::Blind), "posición"),
        (Colour, "rojo roja verde azul amarillo naranja morado rosa blanco blanca"),
        (Filler, "por_favor gracias oye vale sí ahora ya también otra_vez me siguiente anterior base estación marcha"),
        (Article, "el la los las un una mi mis su nuestro nuestra este ese esa"),
        (Preposition, "de del en a al para por con"),
        (And, "y e luego y_luego"),
        (All, "todo todos todas toda casa"),
        (Here, "aquí esta_habitación"),
        (Pronoun, "lo eso"),
        (Except, "excepto salvo"),
        (Negation, "no nunca"),
        (
            Question,
            "qué cuál cuáles quién cuándo dónde por_qué cómo cuánto cuánta cuántos cuántas está están es son hay \
             tengo dime di cuéntame explica decir decirme saber",
        ),
        (Copula, "está están es son estaba era estoy he ha hace gusta"),
        (Subject, "yo nosotros él ella tú"),
        (Request, "puedes podrías puede podría quiero quisiera"),
        (Later, "segundo segundos minuto minutos hora horas mañana más_tarde esta_noche"),
        (Condition, "si"),
        (Reason, "porque"),
        (Floor, "arriba abajo planta_baja planta_alta primer_piso primera_planta segundo_piso sótano ático"),
        (One, "uno"),
        (
            Done,
            "encendido encendida encendidas apagado apagada apagadas puesto ajustado abierto abierta cerrado cerrada \
             bloqueado bloqueada desbloqueado desbloqueada iniciado detenido pausado añadido agregado eliminado \
             activado desactivado hecho listo encendiendo apagando",
        ),
        (Me, "yo he voy"),
        (Now, "ahora ya sido se_ha se_han"),
        (Modal, "puedo podría quieres desea si"),
    ],
    kinds: &[
        (Kind::Light, "luz lámpara iluminación", "luces lámparas"),
        (Kind::Switch, "interruptor enchufe", "enchufes"),
        (Kind::Fan, "ventilador", "ventiladores"),
        (Kind::Curtain, "cortina", "cortinas"),
        (Kind::Blind, "persiana estor toldo", "persianas"),
        (Kind::Window, "ventana", "ventanas"),
        (Kind::Door, "puerta", "puertas"),
        (Kind::Gate, "portón", ""),
        (Kind::Lock, "cerradura", "cerraduras"),
        (Kind::Valve, "válvula", "válvulas"),
        (Kind::Media, "música canción pista reproducción", ""),
        (Kind::Speaker, "altavoz", "altavoces"),
        (Kind::Television, "tele televisión televisor tv", ""),
        (Kind::Vacuum, "aspiradora aspirador", ""),
        (Kind::Climate, "termostato calefacción", ""),
        (Kind::Humidifier, "humidificador", ""),
        (Kind::Mower, "cortacésped", ""),
        (Kind::List, "lista", "listas"),
        (Kind::Scene, "escena", "escenas"),
        (Kind::Timer, "temporizador", "temporizadores"),
    ],
    rooms: [
        "cocina",
        "salón sala sala_de_estar",
        "comedor",
        "dormitorio habitación",
        "baño cuarto_de_baño",
        "oficina despacho",
        "pasillo",
        "garaje",
        "jardín",
    ],
    index: OnceLock::new(),
};
