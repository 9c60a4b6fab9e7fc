# A home for the sentences beside this file. It and they are model-written.
areas:
  - {name: Kitchen, id: kitchen, floor: Downstairs}
  - {name: Lounge, id: lounge, floor: Downstairs}
  - {name: Hallway, id: hallway, floor: Downstairs}
  - {name: Study, id: study, floor: Upstairs}
  - {name: Main Bedroom, id: main_bedroom, floor: Upstairs}
  - {name: Guest Room, id: guest_room, floor: Upstairs}
  - {name: Patio, id: patio}
devices:
  - {name: Ceiling Light, id: ceiling_light, area: kitchen}
  - {name: Ceiling Light, id: ceiling_light_2, area: main_bedroom}
  - {name: Floor Lamp, id: floor_lamp, area: lounge}
  - {name: Desk Lamp, id: desk_lamp, area: study}
  - {name: Hallway Light, id: hallway_light, area: hallway}
  - {name: String Lights, id: string_lights, area: patio}
  - {name: Coffee Machine, id: coffee_machine, area: kitchen}
  - {name: Tower Fan, id: tower_fan, area: guest_room}
  - {name: Roller Blind, id: roller_blind, area: main_bedroom}
  - {name: Front Door, id: front_door, area: hallway}
  - {name: Soundbar, id: soundbar, area: lounge}
  - {name: Shopping List, id: shopping_list}
  - {name: Study Temperature, id: study_temperature, area: study}
entities:
  - name: Ceiling Light
    id: light.ceiling_light
    device: ceiling_light
    area: kitchen
    state: "off"
    attributes: {supported_color_modes: [brightness], color_mode: brightness, brightness: 200}
  - name: Ceiling Light
    id: light.ceiling_light_2
    device: ceiling_light_2
    area: main_bedroom
    state: "on"
    attributes: {supported_color_modes: [brightness], color_mode: brightness, brightness: 200}
  - name: Floor Lamp
    id: light.floor_lamp
    device: floor_lamp
    area: lounge
    state: "off"
    attributes: {supported_color_modes: [brightness], color_mode: brightness, brightness: 200}
  - name: Desk Lamp
    id: light.desk_lamp
    device: desk_lamp
    area: study
    state: "on"
    attributes: {supported_color_modes: [brightness], color_mode: brightness, brightness: 200}
  - name: Hallway Light
    id: light.hallway_light
    device: hallway_light
    area: hallway
    state: "off"
    attributes: {supported_color_modes: [brightness], color_mode: brightness, brightness: 200}
  - name: String Lights
    id: light.string_lights
    device: string_lights
    area: patio
    state: "off"
    attributes: {supported_color_modes: [brightness], color_mode: brightness, brightness: 200}
  - name: Coffee Machine
    id: switch.coffee_machine
    device: coffee_machine
    area: kitchen
    state: "off"
  - name: Tower Fan
    id: fan.tower_fan
    device: tower_fan
    area: guest_room
    state: "off"
    attributes: {supported_features: [fan.FanEntityFeature.SET_SPEED]}
  - name: Roller Blind
    id: cover.roller_blind
    device: roller_blind
    area: main_bedroom
    state: closed
    attributes:
      device_class: cover.CoverDeviceClass.BLIND
      current_position: 0
      supported_features:
        [cover.CoverEntityFeature.OPEN, cover.CoverEntityFeature.CLOSE, cover.CoverEntityFeature.SET_POSITION]
  - name: Front Door
    id: lock.front_door
    device: front_door
    area: hallway
    state: locked
  - name: Soundbar
    id: media_player.soundbar
    device: soundbar
    area: lounge
    state: playing
    attributes:
      volume_level: 0.3
      supported_features:
        - media_player.MediaPlayerEntityFeature.PLAY
        - media_player.MediaPlayerEntityFeature.PAUSE
        - media_player.MediaPlayerEntityFeature.VOLUME_SET
        - media_player.MediaPlayerEntityFeature.NEXT_TRACK
        - media_player.MediaPlayerEntityFeature.TURN_ON
        - media_player.MediaPlayerEntityFeature.TURN_OFF
  - name: Shopping List
    id: todo.shopping_list
    device: shopping_list
    attributes: {supported_features: [todo.TodoListEntityFeature.CREATE_TODO_ITEM], todo_items: []}
  - name: Study Temperature
    id: sensor.study_temperature
    device: study_temperature
    area: study
    state: "21.5"
    attributes: {device_class: sensor.SensorDeviceClass.TEMPERATURE, native_unit_of_measurement: "°C"}
