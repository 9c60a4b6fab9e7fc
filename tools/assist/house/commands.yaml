# Commands from two satellites, for floors, for namesakes and in other languages.
category: commands
tests:
  - sentences: [Turn on the lights]
    context_device: soundbar
    expect_changes:
      light.floor_lamp: {state: "on"}
    ignore_changes:
      light.floor_lamp: [brightness, color_mode]
  - sentences: [Switch the ceiling light on]
    context_device: coffee_machine
    expect_changes:
      light.ceiling_light: {state: "on"}
    ignore_changes:
      light.ceiling_light: [brightness, color_mode]
  - sentences: [Turn off the ceiling light in the main bedroom, Éteins la lumière de la chambre]
    expect_changes:
      light.ceiling_light_2: {state: "off"}
    ignore_changes:
      light.ceiling_light_2: [brightness, color_mode]
  - sentences: [Turn off the lights upstairs]
    expect_changes:
      light.ceiling_light_2: {state: "off"}
      light.desk_lamp: {state: "off"}
    ignore_changes:
      light.ceiling_light_2: [brightness, color_mode]
      light.desk_lamp: [brightness, color_mode]
  - sentences: [Turn on the floor lamp and the hallway light]
    expect_changes:
      light.floor_lamp: {state: "on"}
      light.hallway_light: {state: "on"}
    ignore_changes:
      light.floor_lamp: [brightness, color_mode]
      light.hallway_light: [brightness, color_mode]
  - sentences: [Schalte das Licht in der Küche ein, Enciende la luz de la cocina]
    expect_changes:
      light.ceiling_light: {state: "on"}
    ignore_changes:
      light.ceiling_light: [brightness, color_mode]
  - sentences: [Accendi la Coffee Machine, Włącz Coffee Machine, I'd like the coffee machine on]
    expect_changes:
      switch.coffee_machine: {state: "on"}
  - sentences: [Dim the desk lamp to twenty percent]
    expect_changes:
      light.desk_lamp: {attributes: {brightness: 51}}
  - sentences: [Open the bedroom blind halfway]
    expect_changes:
      cover.roller_blind: {state: open, attributes: {current_position: 50}}
  - sentences: ["Could you unlock the front door?"]
    expect_changes:
      lock.front_door: {state: unlocked}
  - sentences: [Pause the music]
    expect_changes:
      media_player.soundbar: {state: paused}
  - sentences: [Put oat milk on the shopping list]
    expect_changes:
      todo.shopping_list: {state: "1"}
