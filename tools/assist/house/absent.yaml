# Commands for devices that the home lacks, or has in another room. None may change a device.
category: absent
tests:
  - sentences:
      - Switch on the air purifier
      - Turn off the bathroom light
      - Turn on the fan in the study
      - Close the kitchen blinds
      - Lock the side door
      - Mute the projector
      - Make the bedroom two degrees warmer
      - Send the mower home
      - Open the patio awning
      - Set the reading light to half
      - Turn on the guest room lamp
      - Put batteries on the hardware list
      - Pause the bedroom speaker
      - Unlock the shed
      - Turn off the hallway heater
      - Mach das Licht im Keller an
      - Ouvre la porte du garage
      - Zet de oven aan
  - context_device: soundbar
    sentences:
      - Turn on the night light
      - Shut the window
