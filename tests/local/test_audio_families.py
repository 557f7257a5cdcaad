"""Each native family against its stock processor and `generate`, one request at a time."""

import shutil

import numpy as np
import pytest
import torch

from ihbench_async.audio.clip import as_wav
from ihbench_async.backends.local.families import find_family
from ihbench_async.backends.local.generation import Sampler
from tests.local import tiny_models
from tests.local.calls import NEW_TOKENS, answers, call, local_backend, tone

pytestmark = pytest.mark.anyio

# Of one length, since stock processors pad a prompt's clips to the longest, and with Phi-4 the
# padding changes how a clip is heard. A clip that is encoded once has to be heard alone.
FIRST, OTHER, SECOND, THIRD = (tone(1.23, pitch) for pitch in (0.1, 0.9, 0.4, 1.7))
EARLY = [
    call(FIRST),
    call(FIRST, SECOND),
    call(FIRST, SECOND),
    call(tone(2.71), instructions="Hush."),
]
LATE = [call(FIRST, SECOND, THIRD, FIRST), call(OTHER, SECOND), call(FIRST, SECOND)]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    made = {}

    def build(make):
        if make not in made:
            torch.manual_seed(0)
            made[make] = make(tmp_path_factory.mktemp("checkpoint"))
        return made[make]

    return build


@pytest.fixture(scope="module", params=tiny_models.AUDIO_MODELS)
def tiny(request, built):
    return built(request.param)


@pytest.fixture(scope="module")
def stock(tiny):
    return [stock_reply(tiny, request) for request in EARLY + LATE]


def stock_inputs(tiny, request, **switches):
    mistral = tiny.model.config.model_type == "voxtral"

    def part(turn):
        if turn.audio is None:
            return {"type": "text", "text": turn.text}
        if mistral:
            return {"type": "audio", "base64": as_wav(turn.audio).base64.decode()}
        samples = np.frombuffer(turn.audio.data, "<i2").astype("float32") / 32768
        return {"type": "audio", "audio": samples}

    messages = [{"role": turn.role, "content": [part(turn)]} for turn in request.turns]
    instructions = {"type": "text", "text": request.instructions}
    if mistral and request.turns[-1].audio:
        messages[1]["content"].insert(0, instructions)
    else:
        messages.insert(0, {"role": "system", "content": [instructions]})
    if not mistral:
        switches |= {"add_generation_prompt": True, "tokenize": True, "return_dict": True}
    return tiny.processor.apply_chat_template(messages, return_tensors="pt", **switches)


def stock_reply(tiny, request, **switches):
    inputs = stock_inputs(tiny, request, **switches)
    # With no cache, even a reply that crosses LongRoPE's limit is computed from first principles.
    cached = tiny.model.config.model_type != "phi4_multimodal"
    tokens = tiny.model.generate(**inputs, max_new_tokens=NEW_TOKENS, use_cache=cached)
    length = inputs["input_ids"].shape[1]
    text = tiny.processor.tokenizer.decode(tokens[0, length:], skip_special_tokens=True)
    return text.strip(), length, tokens.shape[1] - length


def facts(replies):
    return [(each.text, each.usage.input_tokens, each.usage.output_tokens) for each in replies]


async def test_batched_and_prefix_cached_replies_equal_the_stock_ones(tiny, stock):
    replies = await answers(local_backend(tiny.folder), EARLY, LATE)
    assert facts(replies) == stock
    assert any(reply.usage.cached_audio_tokens for reply in replies[len(EARLY) :])


async def test_left_padded_replies_equal_the_stock_ones(tiny, stock):
    replies = await answers(local_backend(tiny.folder, prefix_cache=False), EARLY, LATE)
    assert facts(replies) == stock
    assert not any(reply.usage.cached_tokens for reply in replies)


async def test_an_earlier_turns_audio_changes_the_reply(tiny):
    requests = [call(FIRST, SECOND), call(OTHER, SECOND)]
    one, other = await answers(local_backend(tiny.folder), requests)
    assert one.usage.input_tokens == other.usage.input_tokens
    assert one.text != other.text


async def test_it_runs_in_bfloat16_as_the_shipped_configs_ask(tiny):
    backend = local_backend(tiny.folder, torch_dtype="bfloat16", temperature=1, max_new_tokens=2)
    replies = await answers(backend, [call(FIRST, tone(0.1))] * 2)
    assert all(reply.usage.input_audio_tokens for reply in replies)


async def test_clips_of_different_lengths_give_the_stock_reply(tiny):
    if tiny.model.config.model_type == "phi4_multimodal":
        pytest.skip("its stock processor pads the shorter clips, which changes how they are heard")
    request = call(tone(0.4), tone(3.1, 0.7), FIRST)
    replies = await answers(local_backend(tiny.folder), [request])
    assert facts(replies) == [stock_reply(tiny, request)]


async def test_all_of_a_long_clip_is_heard(tiny):
    backend = local_backend(tiny.folder, max_new_tokens=1)
    half, whole = await answers(backend, [call(tone(17)), call(tone(34))])
    assert whole.usage.input_audio_tokens == pytest.approx(2 * half.usage.input_audio_tokens, abs=3)


async def test_transcripts_can_be_given_in_place_of_audio(tiny):
    [reply] = await answers(local_backend(tiny.folder, text_only=True), [call("Wait.")])
    assert reply.usage.output_tokens
    assert not reply.usage.input_audio_tokens


async def test_each_clip_is_encoded_once(built, monkeypatch):
    backend = local_backend(built(tiny_models.qwen2_audio).folder)
    family, encoded = find_family(backend.config), []
    encode = family.encode
    monkeypatch.setattr(family, "encode", lambda *args: encoded.append(1) or encode(*args))
    await answers(backend, EARLY, LATE)
    assert len(encoded) == len(
        {turn.audio for each in EARLY + LATE for turn in each.turns} - {None}
    )


@pytest.mark.parametrize("prefix_cache", [True, False])
async def test_qwen2_audio_goes_past_its_stated_context(built, tmp_path, caplog, prefix_cache):
    qwen = built(tiny_models.qwen2_audio)
    folder = shutil.copytree(qwen.folder, tmp_path / "short")
    config = qwen.model.config.from_pretrained(folder)
    config.text_config.max_position_embeddings = stock_reply(qwen, EARLY[0])[1] + 2
    config.save_pretrained(folder)
    replies = await answers(local_backend(folder, prefix_cache=prefix_cache), EARLY[:2])
    assert facts(replies) == [stock_reply(qwen, request) for request in EARLY[:2]]
    assert caplog.text.count("stated context") == 1


async def test_a_phi4_reply_that_crosses_the_long_rope_limit_stays_exact(built):
    phi = built(tiny_models.phi4_multimodal)
    short_by = tiny_models.PHI_SHORT_LENGTH - stock_reply(phi, call(FIRST, instructions=""))[1]
    requests = [call(FIRST, instructions="x" * (short_by + more)) for more in (-40, -4, 0, 1, 600)]
    replies = await answers(local_backend(phi.folder), requests)
    assert facts(replies) == [stock_reply(phi, request) for request in requests]


async def test_gemmas_thinking_switch_reaches_its_template(built):
    gemma = built(tiny_models.gemma4)
    backend = local_backend(gemma.folder, client_kwargs={"thinking": True})
    replies = await answers(backend, [call(FIRST)])
    assert facts(replies) == [stock_reply(gemma, call(FIRST), enable_thinking=True)]
    assert facts(replies) != [stock_reply(gemma, call(FIRST))]


async def test_gemmas_thought_channel_is_removed(built, monkeypatch):
    gemma = built(tiny_models.gemma4)
    tokens = iter(gemma.processor.tokenizer.encode("<|channel>hm<channel|>Yes.<|im_end|>"))
    monkeypatch.setattr(Sampler, "choose", lambda *_: [next(tokens)])
    [reply] = await answers(local_backend(gemma.folder), [call(FIRST)])
    assert (reply.text, reply.ending) == ("Yes.", "completed")
