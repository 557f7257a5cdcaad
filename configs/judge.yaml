model: gpt-5.4-mini
api_key: ${OPENAI_API_KEY}
reasoning_effort: high
max_concurrent: 40
