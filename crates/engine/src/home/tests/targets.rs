//! What becomes of a call.

use serde_json::{Value, json};

use super::{answer, model, outcome, request, user, written};

/// Each row is a sentence, the model's calls and what Home Assistant gets.
fn check(satellite: Option<&str>, rows: Value) {
    let mut wrong = Vec::new();
    for row in rows.as_array().unwrap() {
        let got = outcome(&answer(request(satellite, &[user(row[0].as_str().unwrap())]), &written(&row[1])));
        wrong.extend((got != row[2]).then(|| format!("{} gave {got}, not {}", row[0], row[2])));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn on(name: &str) -> Value {
    json!(["turn_on", { "name": name }])
}

fn lights(area: &str) -> Value {
    json!({ "area": area, "domain": ["light"] })
}

fn missing(words: &str) -> String {
    format!("Sorry, I cannot find \"{words}\" in this home.")
}

#[test]
fn a_device_is_found_by_its_name_its_area_or_its_kind() {
    let kettle = json!(["HassTurnOn", { "name": "Kettle" }]);
    let lamp = json!(["HassTurnOn", { "name": "Reading Lamp" }]);
    check(
        None,
        json!([
            ["Could you switch the kettle on, please?", on("kettle"), kettle],
            ["Turn the kettle back on", on("kettle"), kettle],
            ["Hey Robin turn on the kettle because I am thirsty", on("kettle"), kettle],
            ["Add tea and rye to my list", ["add_item", { "item": "tea" }, "add_item", { "item": "rye" }],
                ["HassListAddItem", { "name": "Errands", "item": "tea" }, "HassListAddItem", { "name": "Errands", "item": "rye" }]],
            ["Next", ["next_track", {}], ["HassMediaNext", { "name": "Hi-Fi Speaker" }]],
            ["Roll down the blind", ["close", {}], ["HassTurnOff", { "name": "Venetian Blind" }]],
            ["Stop", ["pause", {}], ["HassMediaPause", { "name": "Hi-Fi Speaker" }]],
            ["Make it louder", ["set_volume_relative", { "volume_step": "up" }],
                ["HassSetVolumeRelative", { "name": "Hi-Fi Speaker", "volume_step": "up" }]],
            ["kettle on", on("Spot"), kettle],
            ["Flip on the kettle", on("Kettle"), kettle],
            ["Turn on the lectern", on("lectern"), lamp],
            ["Turn on the lamp in bedroom two", on("lamp"), lamp],
            ["Turn on the bedroom 2 light", on("light"), ["HassTurnOn", { "name": "Bedroom 2 Light" }]],
            ["Turn on the bedroom one light", on("light"), ["HassTurnOn", { "name": "Spot", "area": "Bedroom 1" }]],
            ["Turn on the fan", on("fan"), ["HassTurnOn", { "name": "Ventilator" }]],
            ["Pause the music", ["pause", {}], ["HassMediaPause", { "name": "Hi-Fi Speaker" }]],
            ["The reading lamp is too faint, turn it on", on("it"), lamp],
            ["Add clean the kitchen to my list", ["add_item", { "item": "clean the kitchen" }],
                ["HassListAddItem", { "name": "Errands", "item": "clean the kitchen" }]],
            ["Open the workshop shutters", ["open", {}],
                ["HassTurnOn", { "name": "Somfy", "device_class": ["blind", "shade", "shutter", "awning"] }]],
        ]),
    );
}

#[test]
fn a_device_that_is_absent_or_elsewhere_never_becomes_the_nearest_match() {
    check(
        Some("Kitchen"),
        json!([
            ["Turn on the sauna", on("Kettle"), missing("sauna")],
            ["Turn on the sauna in the kitchen", on("Kettle"), missing("sauna kitchen")],
            ["Turn on the porch light", on("Spot"), missing("porch light")],
            ["Turn on the kitchen fan", on("Ventilator"), missing("kitchen fan")],
            ["Turn on the reading lamp in the workshop", on("Reading Lamp"), missing("reading lamp workshop")],
            ["Turn on the bedroom 3 light", on("Bedroom 2 Light"), missing("bedroom 3 light")],
            ["Turn on the green lamp", on("Reading Lamp"), missing("green lamp")],
            ["Turn on the TV", on("Hi-Fi Speaker"), missing("tv")],
            ["Turn on the fan in here", on("Ventilator"), missing("fan")],
            ["Unlock the patio door", ["unlock", { "name": "Cellar Door" }], missing("patio door")],
            ["Open the bedroom curtains", ["open", { "name": "Venetian Blind" }], missing("bedroom curtains")],
            ["Turn on the kettle and the toaster", [on("Kettle")[0], on("Kettle")[1], "turn_on", { "name": "toaster" }],
                missing("toaster")],
            ["Unlock the back door", ["unlock", {}], missing("back door")],
            ["Unlock back door", ["unlock", {}], missing("back door")],
            ["Open the bedroom gate", ["open", {}], missing("bedroom gate")],
            ["Unlock the gate", ["unlock", {}], "Sorry, I cannot do that."],
            ["Turn on the play room light", on("Spot"), missing("play light")],
            ["Turn on the light in the next room", on("Spot"), missing("light next")],
            ["Turn on the workshop", on("Ventilator"), "Which one do you mean?"],
            ["Turn on the dryer", ["script__film_night", {}], "Sorry, I cannot do that."],
            ["Turn on film night", ["script__film_night", {}], ["film_night", {}]],
            ["Stop the dryer", ["cancel_all_timers", {}], "Sorry, I cannot do that."],
            ["Start the dryer", ["start_dryer", {}], "Sorry, I cannot do that."],
            ["Turn on the kettle in ten minutes", on("Kettle"), "Sorry, I cannot do that."],
        ]),
    );
}

#[test]
fn a_group_is_neither_widened_nor_guessed() {
    let off = json!(["turn_off", { "name": "lights" }]);
    check(
        None,
        json!([
            ["Turn off the kitchen lights", off, ["HassTurnOff", lights("Kitchen")]],
            ["Turn off the lights upstairs", off, ["HassTurnOff", { "domain": ["light"], "floor": "upstairs" }]],
            ["Turn off all the lights", off, ["HassTurnOff", { "domain": ["light"] }]],
            ["Bedtime!", off, ["HassTurnOff", { "domain": ["light"] }]],
            ["Turn off the lights", off, "Which one do you mean?"],
            ["Turn off the spot", off, "Which one do you mean: Bedroom 1 or Kitchen?"],
            ["Turn off the spot in the kitchen", off, ["HassTurnOff", { "name": "Spot", "area": "Kitchen" }]],
            ["Turn off all bedroom lights except the reading lamp", off,
                ["HassTurnOff", lights("Bedroom 1"), "HassTurnOff", { "name": "Bedroom 2 Light" }]],
            ["Turn off the pantry lights", off, ["HassTurnOff", { "name": "Strip 1" }]],
            ["Turn off all bedroom lights except the lectern and the spot", off, ["HassTurnOff", { "name": "Bedroom 2 Light" }]],
            ["Turn off everything in the workshop", off, ["HassTurnOff", { "name": "Ventilator" }]],
            ["Turn off the kitchen and bedroom 2 lights", off,
                ["HassTurnOff", lights("Kitchen"), "HassTurnOff", lights("Bedroom 2")]],
        ]),
    );
    check(
        Some("Kitchen"),
        json!([
            ["Turn off the lights", off, ["HassTurnOff", lights("Kitchen")]],
            ["Turn off the spot", off, ["HassTurnOff", { "name": "Spot", "area": "Kitchen" }]],
            ["It is bright in bedroom 2, turn off the lights", off, ["HassTurnOff", lights("Bedroom 2")]],
        ]),
    );
}

#[test]
fn the_users_direction_and_values_hold() {
    let door = json!({ "name": "Cellar Door", "domain": ["lock"] });
    let blind = |position| json!(["set_position", { "name": "blind", "position": position }]);
    check(
        None,
        json!([
            ["Lock the cellar door", ["turn_off", {}], ["HassTurnOn", door]],
            ["Skip this song", ["pause", {}], ["HassMediaNext", { "name": "Hi-Fi Speaker" }]],
            ["Turn on the bedroom 2 light", ["light_set", { "brightness": 2 }], ["HassTurnOn", { "name": "Bedroom 2 Light" }]],
            ["Open the cellar door", ["open", {}], ["HassTurnOff", door]],
            ["Turn off the cellar door", ["turn_off", {}], "Sorry, I cannot do that."],
            ["Turn on the reading lamp", ["light_set", { "brightness": 100 }], ["HassTurnOn", { "name": "Reading Lamp" }]],
            ["Dim the reading lamp to twenty-one percent", ["light_set", { "brightness": 21 }],
                ["HassLightSet", { "name": "Reading Lamp", "brightness": 21 }]],
            ["Make the reading lamp teal", ["light_set", { "color": "teal", "brightness": 100 }],
                ["HassLightSet", { "name": "Reading Lamp", "color": "teal" }]],
            ["Set the venetian blind to 40%", blind(40), ["HassSetPosition", { "name": "Venetian Blind", "position": 40 }]],
            ["Set the venetian blind to 140%", blind(140),
                "The value 140 is not allowed for position, which must be a whole number and from 0 to 100."],
            ["Lower the venetian blind by 10", blind(10), "Sorry, I cannot do that."],
            ["Add smoked tofu to my errands", ["add_item", { "item": "tofu" }],
                ["HassListAddItem", { "name": "Errands", "item": "smoked tofu" }]],
            ["Turn on the kettle at 40%", on("Kettle"), "Sorry, I cannot do that."],
            ["I'd like the kettle on", ["get_live_context", {}], ["HassTurnOn", { "name": "Kettle" }]],
            ["Put tea on my errands", ["add_item", { "item": "Add Tea to the errands list." }],
                ["HassListAddItem", { "name": "Errands", "item": "Tea" }]],
        ]),
    );
}

#[test]
fn other_languages_are_held_to_the_home_too() {
    let desk = json!({ "name": "Schreibtischlampe" });
    let chandelier = json!(["HassTurnOn", { "name": "Żyrandol" }]);
    check(
        None,
        json!([
            ["Schalte die Schreibtischlampe aus", on("Schreibtischlampe"), ["HassTurnOff", desk]],
            ["Licht im Arbeitszimmer einschalten", on("Licht"), ["HassTurnOn", desk]],
            ["Mach das Küchenlicht an", on("Küchenlicht"), ["HassTurnOn", lights("Kitchen")]],
            ["Schalte das Aquariumlicht ein", on("Spot"), "Ich finde \"aquarium licht\" in diesem Zuhause leider nicht."],
            ["Allume les lumières de la cuisine, s'il te plaît", on("cuisine"), ["HassTurnOn", lights("Kitchen")]],
            ["Enciende la luz del garaje", on("Spot"), "Lo siento, no encuentro \"luz garaje\" en esta casa."],
            ["Włącz żyrandol", ["turn_on", { "name": "Żyrandol", "floor": "1" }], chandelier],
            ["Włącz światło w jadalni", ["turn_on", { "area": "Jadalnia", "domain": "light" }], chandelier],
            ["Włącz żyrandol w garażu", ["turn_on", { "name": "Żyrandol", "area": "garażu" }], missing("żyrandol garażu")],
            ["Włącz piekarnik", on("Kettle"), "Which one do you mean?"],
        ]),
    );
}

#[test]
fn a_follow_up_takes_what_it_lacks_from_the_sentence_before() {
    let assistant = |text: &str| json!({ "role": "assistant", "content": text });
    let spot = json!(["HassTurnOff", { "name": "Spot", "area": "Kitchen" }]);
    for (first, reply, second, expected) in [
        ("Turn off the spot", "Which one do you mean?", "In the kitchen", spot.clone()),
        ("Turn off the kettle", "Done.", "And the kitchen spot", spot),
        ("Is the kettle on?", "Yes.", "Turn it off", json!(["HassTurnOff", { "name": "Kettle" }])),
        ("Turn on the sauna", "Sorry.", "Turn it off", missing("sauna").into()),
    ] {
        let turns = [user(first), assistant(reply), user(second)];
        let made = answer(request(None, &turns), &written(&json!(["turn_off", { "name": "Spot" }])));
        assert_eq!(outcome(&made), expected, "{first}, and {second}");
    }
}

#[test]
fn a_level_is_set_although_the_model_would_only_switch() {
    let set = written(&json!(["set_position", { "position": 50 }]));
    for sentence in ["Open the venetian blind to 50%", "Open the venetian blind halfway"] {
        let made = model().ask(&[&written(&json!(["open", {}])), &set], request(None, &[user(sentence)]));
        assert_eq!(outcome(&made.unwrap()), json!(["HassSetPosition", { "name": "Venetian Blind", "position": 50 }]));
    }
}

#[test]
fn a_goal_is_not_taken_for_a_step() {
    let calls = [json!(["set_volume_relative", { "volume_step": 5 }]), json!(["set_volume", { "volume_level": 5 }])];
    for (sentence, intent) in
        [("Turn the volume up to 5", "HassSetVolume"), ("Volume up by 5", "HassSetVolumeRelative")]
    {
        let replies = [&written(&calls[0])[..], &written(&calls[1]), "\"command\""];
        let made = model().ask(&replies, request(None, &[user(sentence)])).unwrap();
        assert_eq!(outcome(&made)[0], intent, "{sentence}");
    }
}

#[test]
fn no_tool_that_the_model_picks_reaches_a_device_that_was_not_meant() {
    let picks = json!([
        ["turn_on", {}], ["turn_off", {}], ["open", {}], ["close", {}], ["lock", {}], ["unlock", {}], ["pause", {}],
        ["next_track", {}], ["set_position", { "position": 2 }], ["light_set", { "brightness": 2 }],
        ["set_volume", { "volume_level": 2 }], ["add_item", { "item": "2" }], ["cancel_all_timers", {}],
    ]);
    let mut wrong = Vec::new();
    for sentence in [
        "Make bedroom 1 two degrees warmer",
        "Set the temperature to 2",
        "Set bedroom 1 to 2",
        "Heat the workshop",
        "Water the lawn",
        "Set the fan speed in the kitchen to 2",
        "Turn on the air conditioning",
        "Turn on the lights outside",
        "Turn on the other lamp",
        "Start the washing machine",
        "Arm the alarm",
        "Open the front door",
        "Lock the car",
        "Turn off the power",
        "Turn on the heating in bedroom 1",
        "Start cleaning",
        "Stop the vacuum",
        "Mow the lawn",
        "Play the radio",
        "Close the garage",
        "Turn off the upstairs fan light",
        "Switch on the kitchen speaker",
        "Cancel my meeting",
        "Send it home",
    ] {
        for pick in picks.as_array().unwrap() {
            let made = answer(request(Some("Bedroom 1"), &[user(sentence)]), &written(pick));
            wrong.extend((!made.tool_calls.is_empty()).then(|| format!("{sentence}: {}", outcome(&made))));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
