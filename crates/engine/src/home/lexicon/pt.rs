//! Portuguese.

use std::sync::{LazyLock, OnceLock};

use text2num::Language;

use super::Sense::{
    All, And, Article, By, Colour, Condition, Copula, Does, Done, Except, Filler, Floor, Here, Later, Level, Me, Modal,
    Negation, Now, Of, One, Preposition, Pronoun, Question, Reason, Request, Setting, Step, Subject, Toward, Verb,
};
use super::{Deed, Direction, Lexicon, Phrases};
use crate::home::kind::Kind;

pub static PORTUGUESE: Lexicon = Lexicon {
    numbers: LazyLock::new(Language::portugese),
    has_compounds: false,
    phrases: Phrases {
        done: "Feito",
        failed: "Desculpe, não funcionou",
        unable: "Desculpe, não consigo fazer isso.",
        not_found: "Desculpe, não encontro {} nesta casa.",
        which: "Qual deles?",
        which_of: "Qual deles: {}?",
        or: "ou",
        unchanged: "Não alterei nada.",
    },
    classes: &[
        (
            Verb,
            "liga ligue ligar acende acenda acender desliga desligue desligar apaga apague apagar põe ponha coloca \
             coloque colocar define defina definir ajusta ajuste muda mude abre abra abrir fecha feche fechar tranca \
             tranque trancar destranca destranque destrancar inicia inicie iniciar para pare parar pausa pause pausar \
             retoma retome continue toca toque pula pule salta silencia silencie aumenta aumente diminui diminua \
             baixa baixe adiciona adicione adicionar remove remova cancela cancele ativa ative desativa desative \
             manda mande envia envie",
        ),
        (Toward(Direction::On), "liga ligue ligar acende acenda acender ativa ative"),
        (Toward(Direction::Off), "desliga desligue desligar apaga apague apagar desativa desative"),
        (Toward(Direction::Open), "abre abra abrir"),
        (Toward(Direction::Close), "fecha feche fechar"),
        (Toward(Direction::Lock), "tranca tranque trancar"),
        (Toward(Direction::Unlock), "destranca destranque destrancar"),
        (Does(Deed::Pause), "pare pausa pause pausar"),
        (Does(Deed::Resume), "toca toque retoma retome continue"),
        (Does(Deed::Next), "pula pule salta próximo próxima seguinte"),
        (Does(Deed::Previous), "anterior"),
        (Does(Deed::Mute), "silencia silencie"),
        (Does(Deed::Add), "adiciona adicione adicionar"),
        (Does(Deed::Remove), "remove remova"),
        (Setting, "nível por_cento"),
        (Level, "metade máximo mínimo mais menos pouco"),
        (Step, "aumenta aumente diminui diminua baixa baixe"),
        (By, "em"),
        (Of(Kind::Light), "brilho cor"),
        (Of(Kind::Climate), "temperatura grau graus"),
        (Of(Kind::Media), "volume som"),
        (Of(Kind::Fan), "velocidade"),
        (Of(Kind::Blind), "posição"),
        (Colour, "vermelho vermelha verde azul amarelo laranja roxo rosa branco branca"),
        (
            Filler,
            "por_favor obrigado obrigada ok sim agora já também de_novo me mim próximo próxima seguinte anterior base \
             volta",
        ),
        (Article, "o a os as um uma meu minha meus minhas nosso nossa sua este esse essa"),
        (Preposition, "de do da dos das em no na nos nas à ao para por com"),
        (And, "e depois e_depois"),
        (All, "tudo todo toda todos todas casa"),
        (Here, "aqui"),
        (Pronoun, "isso isto"),
        (Except, "exceto"),
        (Negation, "não nunca"),
        (
            Question,
            "que o_que qual quais quem quando onde porque por_que como quanto quanta quantos quantas está estão é são \
             há tem diga diz conte explique dizer saber",
        ),
        (Copula, "está estão é são estava era estou tenho foi gosto"),
        (Subject, "eu nós ele ela você tu"),
        (Request, "pode podes poderia você_pode quero queria gostaria"),
        (Later, "segundo segundos minuto minutos hora horas amanhã mais_tarde"),
        (Condition, "se"),
        (Reason, "pois"),
        (Floor, "andar_de_cima andar_de_baixo térreo primeiro_andar segundo_andar porão sótão"),
        (One, "um"),
        (
            Done,
            "liguei desliguei acendi apaguei abri fechei tranquei adicionei ajustei ligado ligada ligadas desligado \
             desligada desligadas aceso acesa apagado apagada aberto aberta fechado fechada trancada destrancada \
             definido ajustado iniciado pausado adicionado removido ativado desativado feito pronto",
        ),
        (Me, "eu vou liguei desliguei acendi apaguei abri fechei tranquei adicionei ajustei"),
        (Now, "agora já foi foram"),
        (Modal, "posso poderia quer deseja se"),
    ],
    kinds: &[
        (Kind::Light, "luz lâmpada candeeiro iluminação", "luzes lâmpadas"),
        (Kind::Switch, "interruptor tomada", "tomadas"),
        (Kind::Fan, "ventilador ventoinha", "ventiladores"),
        (Kind::Curtain, "cortina", "cortinas"),
        (Kind::Blind, "persiana estore toldo", "persianas estores"),
        (Kind::Window, "janela", "janelas"),
        (Kind::Door, "porta", "portas"),
        (Kind::Gate, "portão", ""),
        (Kind::Lock, "fechadura", "fechaduras"),
        (Kind::Valve, "válvula", "válvulas"),
        (Kind::Media, "música faixa canção reprodução", ""),
        (Kind::Speaker, "coluna caixa_de_som alto_falante", "colunas"),
        (Kind::Television, "tv televisão", ""),
        (Kind::Vacuum, "aspirador", ""),
        (Kind::Climate, "termostato aquecimento", ""),
        (Kind::Humidifier, "umidificador", ""),
        (Kind::Mower, "cortador_de_grama", ""),
        (Kind::List, "lista", "listas"),
        (Kind::Scene, "cena", "cenas"),
        (Kind::Timer, "temporizador timer", ""),
    ],
    rooms: [
        "cozinha",
        "sala sala_de_estar",
        "sala_de_jantar",
        "quarto quartos",
        "banheiro casa_de_banho",
        "escritório",
        "corredor",
        "garagem",
        "jardim",
    ],
    index: OnceLock::new(),
};
