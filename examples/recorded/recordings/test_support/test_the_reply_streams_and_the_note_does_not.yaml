version: 1
model: local:HuggingFaceTB/SmolLM3-3B
calls:
- messages:
  - role: system
    content: You are a warm, honest friend (an AI). Use only the facts that the person gave.
  - role: user
    content: 'Someone writes: "My landlord is selling the flat." What may they feel? Write just two words.'
  settings:
    temperature: 0.3
    max_tokens: 200
  reply: Confused
  tokens:
  - 58
  - 3
- messages:
  - role: system
    content: You are a warm, honest friend (an AI). Use only the facts that the person gave.
  - role: user
    content: |-
      (They may feel: Confused. In two or three sentences, show that you understand, then ask one gentle question.)

      My landlord is selling the flat.
  settings:
    temperature: 0.3
    max_tokens: 600
  reply: I understand that your landlord is selling the flat. That must be a significant change for you. Can you
    tell me more about how this might affect you, such as whether you have a lease or if you're planning to find
    a new place?
  tokens:
  - 69
  - 50
