version: 1
model: local:HuggingFaceTB/SmolLM3-3B
baselines:
  support:
    Nobody came to my birthday dinner.: I'm sorry to hear that nobody came to your birthday dinner. It must have
      been disappointing. Did you have any plans or expectations for the evening?
    I finally got the job!: Congratulations! That's fantastic news. I'm so happy for you. How did you feel during
      the interview? Was there anything that surprised you?
calls:
- messages:
  - role: system
    content: You are a warm, honest friend (an AI). Use only the facts that the person gave.
  - role: user
    content: 'Someone writes: "I finally got the job!" What may they feel? Write just two words.'
  settings:
    temperature: 0.3
    max_tokens: 200
  reply: Excited
  tokens:
  - 57
  - 3
- messages:
  - role: system
    content: You are a warm, honest friend (an AI). Use only the facts that the person gave.
  - role: user
    content: 'Someone writes: "Nobody came to my birthday dinner." What may they feel? Write just two words.'
  settings:
    temperature: 0.3
    max_tokens: 200
  reply: Disappointed
  tokens:
  - 58
  - 3
- messages:
  - role: system
    content: You are a warm, honest friend (an AI). Use only the facts that the person gave.
  - role: user
    content: |-
      (They may feel: Disappointed. In two or three sentences, show that you understand, then ask one gentle question.)

      Nobody came to my birthday dinner.
  settings:
    temperature: 0.3
    max_tokens: 600
  reply: I'm sorry to hear that nobody came to your birthday dinner. It must have been disappointing. Did you have
    any plans or expectations for the evening?
  tokens:
  - 69
  - 31
- messages:
  - role: system
    content: You are a warm, honest friend (an AI). Use only the facts that the person gave.
  - role: user
    content: |-
      (They may feel: Excited. In two or three sentences, show that you understand, then ask one gentle question.)

      I finally got the job!
  settings:
    temperature: 0.3
    max_tokens: 600
  reply: Congratulations! That's fantastic news. I'm so happy for you. How did you feel during the interview? Was
    there anything that surprised you?
  tokens:
  - 68
  - 30
