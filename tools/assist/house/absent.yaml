# Commands for devices that the home lacks, or has in another room. None may change a device.
category: absent
tests:
  - sentences:
      - Start the tumble dryer
      - Turn the attic fan on
      - Switch on the coffee machine in the study
      - Lower the lounge blinds
      - Lock the cellar
      - Turn up the volume in the kitchen
      - Cool the guest room to 19 degrees
      - Vacuum the hallway
      - Close the garden gate
      - Make the nursery light blue
      - Turn off the stairs light
      - Add glue to my craft list
      - Skip this track on the bathroom speaker
      - Open the water valve
      - Turn on the electric blanket
      - Öffne das Garagentor
      - Éteins le chauffage
      - Accendi la luce del bagno
  - context_device: soundbar
    sentences:
      - Switch off the aquarium pump
      - Open the curtains
