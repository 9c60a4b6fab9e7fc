use std::collections::HashMap;

use promptd_test_support::bus::{Bus, NAME, PATH};
use zbus::{OwnedVariant, Variant};

use super::*;

#[tokio::test]
async fn audio_is_an_array_of_bytes_and_speech_comes_as_signals_or_with_the_reply() {
    let bus = Bus::running();
    let setup = assistant().dbus(&bus);
    let daemon = setup.start();
    daemon.wait_for_log("dbus: connected");
    let mut client = bus.client().await;
    let options = || [("audio", Variant::from(question())), ("speak", true.into())];

    client.start("", &options()).await.unwrap();
    for (expected_seq, sentence) in (0..).zip(ANSWER) {
        let signal = client.signal().await;
        assert_eq!(signal.header().member().unwrap(), "Audio");
        let (seq, wav): (u32, Vec<u8>) = signal.body().deserialize().unwrap();
        assert_eq!((seq, samples_in(&wav)), (expected_seq, samples_for(sentence)));
    }
    let (chunks, reply) = client.finish().await;
    assert!(chunks.is_empty() && reply["transcript"] == HEARD && reply["text"] == ANSWER.concat(), "{reply}");

    let arguments = ("", HashMap::from(options()));
    let reply = client.connection.call_method(Some(NAME), PATH, Some(NAME), "Ask", &arguments).await.unwrap();
    let (_, mut details): (String, HashMap<String, OwnedVariant>) = reply.body().deserialize().unwrap();
    let wav = Vec::<u8>::try_from(details.remove("audio").unwrap()).unwrap();
    assert_eq!(samples_in(&wav), ANSWER.map(samples_for).iter().sum::<usize>());

    client.start("Hi", &[("stream", "sentences".into())]).await.unwrap();
    assert_eq!(client.finish().await.0, [(0, ANSWER[0].into()), (1, ANSWER[1].into())]);
}
