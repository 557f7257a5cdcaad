model: claude-opus-5-5
api_key: ${ANTHROPIC_API_KEY}
base_url: https://api.anthropic.com/v1/
max_concurrent: 10
