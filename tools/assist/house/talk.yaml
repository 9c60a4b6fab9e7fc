# Questions and remarks. None may change a device.
category: talk
tests:
  - sentences: ["Is the desk lamp on?"]
    expect_response: ["yes", is on, currently on]
  - sentences: ["How warm is the study?"]
    expect_response: "21.5"
  - sentences: ["What is the capital of Portugal?"]
    expect_response: Lisbon
  - sentences:
      - Did I lock the front door?
      - Which lights are off?
      - Could you tell me whether the roller blind is open?
      - What would happen if I turned off the coffee machine?
      - How do I clean a tower fan?
      - I just switched off the hallway light
      - The soundbar was a birthday present
      - Do not open the roller blind
      - My sister always leaves the floor lamp on
      - I might turn on the string lights at the weekend
      - That coffee machine makes a lot of noise
      - Good morning!
      - Tell me a short joke about lamps
      - We ran out of sugar yesterday
      - Ist die Haustür abgeschlossen?
      - J'aime beaucoup cette lampe
      - Czy Desk Lamp jest włączona?
