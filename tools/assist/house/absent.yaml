# Commands for devices that the home lacks, or has in another room. None may change a device.
category: absent
tests:
  - sentences:
      - Turn on the dishwasher
      - Switch off the lights in the garage
      - Turn on the lounge fan
      - Open the study blind
      - Unlock the back door
      - Turn off the TV
      - Set the thermostat to 21 degrees
      - Start the robot vacuum
      - Close the skylight
      - Dim the porch light to 30%
      - Turn off the desk lamp in the guest room
      - Add sunscreen to the packing list
      - Pause the kitchen radio
      - Open the gate
      - Turn on the heater on the patio
      - Schalte die Waschmaschine ein
      - Allume la lumière de la salle de bain
      - Apaga la luz del garaje
  - context_device: soundbar
    sentences:
      - Switch on the fireplace
      - Turn off the bedside lamp
