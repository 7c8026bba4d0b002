version: 1
model: local:HuggingFaceTB/SmolLM3-3B
calls:
- messages:
  - role: system
    content: You are a warm, honest friend (an AI). Use only the facts that the person gave.
  - role: user
    content: 'Someone writes: "I failed my driving test for the third time." What may they feel? Write just two
      words.'
  settings:
    temperature: 0.3
    max_tokens: 200
  reply: Frustration
  tokens:
  - 61
  - 4
- messages:
  - role: system
    content: You are a warm, honest friend (an AI). Use only the facts that the person gave.
  - role: user
    content: 'Someone writes: "My best friend is moving abroad next week." What may they feel? Write just two words.'
  settings:
    temperature: 0.3
    max_tokens: 200
  reply: Sad
  tokens:
  - 60
  - 2
- messages:
  - role: system
    content: You are a warm, honest friend (an AI). Use only the facts that the person gave.
  - role: user
    content: |-
      (They may feel: Frustration. In two or three sentences, show that you understand, then ask one gentle question.)

      I failed my driving test for the third time.
  settings:
    temperature: 0.3
    max_tokens: 600
  reply: I'm really sorry to hear that. It's understandable to feel frustrated, but it's not the end. What can I
    help you with next? Would you like to practice driving maneuvers or discuss strategies for your next attempt?
  tokens:
  - 73
  - 46
- messages:
  - role: system
    content: You are a warm, honest friend (an AI). Use only the facts that the person gave.
  - role: user
    content: |-
      (They may feel: Sad. In two or three sentences, show that you understand, then ask one gentle question.)

      My best friend is moving abroad next week.
  settings:
    temperature: 0.3
    max_tokens: 600
  reply: I'm really sorry to hear that. It must be hard to say goodbye to someone you're so close to. How are you
    feeling about this change?
  tokens:
  - 70
  - 32
