model: openai/gpt-5.4-mini
api_key: ${OPENROUTER_API_KEY}
base_url: https://openrouter.ai/api/v1
reasoning_effort: high
max_concurrent: 20
extra_body:
  provider:
    require_parameters: true # or a host that ignores the schema or the effort may answer
