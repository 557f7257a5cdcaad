"""Tiny random checkpoints of the real transformers classes, each with its stock processor."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

DECODER = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,  # large, so that the context decides the reply
}
WHISPER_LIKE = {
    "d_model": 32,
    "encoder_layers": 1,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 64,
    "initializer_range": 0.2,
}
PHI_SHORT_LENGTH = 128


@dataclass
class Tiny:
    folder: Path
    model: Any
    processor: Any


def chat_template(clip=""):
    return (
        "{% if enable_thinking %}Think.{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
        "{% if part.type == 'audio' %}" + clip + "{% else %}{{ part.text }}{% endif %}"
        "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
    )


def byte_tokenizer(*special, eos="<|im_end|>", **named):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({byte: id for id, byte in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<|endoftext|>", "<|im_start|>", eos, *special, *named.values()])
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<|endoftext|>", eos_token=eos, extra_special_tokens=named
    )


def without_vision(processor_class):
    """The stock processor, but not insisting on its image parts, which need torchvision."""
    return type("AudioOnly", (processor_class,), {"check_argument_for_proper_class": lambda *_: 0})


def saved(folder, model, processor, extractor, whole=None):
    # A random model would write audio placeholders, which no trained one does.
    tokenizer = processor.tokenizer
    banned = sorted(set(tokenizer.added_tokens_decoder) - {tokenizer.eos_token_id})
    model.generation_config = tf.GenerationConfig(
        eos_token_id=processor.tokenizer.eos_token_id,
        pad_token_id=processor.tokenizer.pad_token_id,
        suppress_tokens=banned,
    )
    for part in (whole or model, model.generation_config, processor.tokenizer, extractor):
        part.save_pretrained(folder)
    if processor.chat_template:
        template = json.dumps({"chat_template": processor.chat_template})
        (folder / "chat_template.json").write_text(template)
    return Tiny(folder, model.eval(), processor)


def qwen2_audio(folder):
    tokenizer = byte_tokenizer("<|audio_bos|>", "<|audio_eos|>", audio_token="<|AUDIO|>")
    extractor = tf.WhisperFeatureExtractor(feature_size=128)
    processor = tf.Qwen2AudioProcessor(extractor, tokenizer)
    config = tf.Qwen2AudioConfig(
        audio_config={"model_type": "qwen2_audio_encoder", "num_mel_bins": 128, **WHISPER_LIKE},
        text_config={"model_type": "qwen2", "vocab_size": len(tokenizer), **DECODER},
        audio_token_index=processor.audio_token_id,
    )
    return saved(folder, tf.Qwen2AudioForConditionalGeneration(config), processor, extractor)


def _omni(folder, name, audio, vision, text):
    tokenizer = byte_tokenizer(
        **{f"{kind}_token": f"<|{kind.upper()}|>" for kind in ("audio", "image", "video")},
        **{
            f"{kind}_{edge}_token": f"<|{kind}_{edge}|>"
            for kind in ("audio", "vision")
            for edge in ("bos", "eos")
        },
    )
    extractor = tf.WhisperFeatureExtractor(feature_size=128, chunk_length=60)
    template = chat_template("<|audio_bos|><|AUDIO|><|audio_eos|>")
    processor_class = without_vision(getattr(tf, f"{name}Processor"))
    processor = processor_class(None, None, extractor, tokenizer, template)
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    vision |= {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
    thinker = {
        "audio_config": {"output_dim": 64, **WHISPER_LIKE, **audio},
        "vision_config": {"out_hidden_size": 64, **vision},
        "text_config": {"vocab_size": len(tokenizer), "rope_parameters": rope, **DECODER, **text},
        "audio_token_id": tokenizer.audio_token_id,
        "image_token_id": tokenizer.image_token_id,
        "video_token_id": tokenizer.video_token_id,
        "audio_start_token_id": tokenizer.audio_bos_token_id,
        "vision_start_token_id": tokenizer.vision_bos_token_id,
    }
    # Saved whole, as the published checkpoints are, though only the thinker is to be loaded.
    config = getattr(tf, f"{name}Config")(thinker_config=thinker, enable_audio_output=False)
    whole = getattr(tf, f"{name}ForConditionalGeneration")(config)
    return saved(folder, whole.thinker, processor, extractor, whole)


def qwen2_5_omni(folder):
    return _omni(folder, "Qwen2_5Omni", {}, {"fullatt_block_indexes": [0]}, {})


def qwen3_omni(folder):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    audio, vision = {"downsample_hidden_size": 8}, {"deepstack_visual_indexes": [0]}
    return _omni(folder, "Qwen3OmniMoe", audio, vision, experts)


def phi4_multimodal(folder):
    import peft

    roles = ("<|system|>", "<|user|>", "<|assistant|>")
    tokenizer = byte_tokenizer(*roles, eos="<|end|>", audio_token="<|audio|>", image_token="<|i|>")
    extractor = tf.Phi4MultimodalFeatureExtractor()
    template = (
        "{% for m in messages %}<|{{ m.role }}|>{% for part in m.content %}"
        "{{ '<|audio|>' if part.type == 'audio' else part.text }}"
        "{% endfor %}<|end|>{% endfor %}<|assistant|>"
    )
    processor_class = without_vision(tf.Phi4MultimodalProcessor)
    processor = processor_class(None, extractor, tokenizer, chat_template=template)
    widths = ("hidden_size", "intermediate_size", "ext_pw_out_channel", "nemo_conv_channels")
    config = tf.Phi4MultimodalConfig(
        vocab_size=len(tokenizer),
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        max_position_embeddings=2048,
        original_max_position_embeddings=PHI_SHORT_LENGTH,
        rope_parameters={
            "rope_type": "longrope",
            "rope_theta": 1e4,
            "short_factor": [1.0] * 8,
            "long_factor": [4.0] * 8,
        },
        vision_config={
            **dict.fromkeys(widths[:2], 32),
            "num_hidden_layers": 2,
            "image_token_id": tokenizer.image_token_id,
        },
        audio_config={
            **dict.fromkeys([*widths, "depthwise_separable_out_channel"], 32),
            "num_blocks": 1,
            "initializer_range": 0.2,
            "audio_token_id": tokenizer.audio_token_id,
        },
        **DECODER,
    )
    tiny = saved(folder, tf.Phi4MultimodalForCausalLM(config), processor, extractor)
    adapter = peft.LoraConfig(r=4, target_modules=["qkv_proj"], init_lora_weights=False)
    tiny.model.add_adapter(adapter, adapter_name="speech")
    tiny.model.eval().save_pretrained(folder / "speech-lora")
    return tiny


def voxtral(folder):
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    named = {each["rank"]: each["token_str"] for each in Tekkenizer.DEPRECATED_SPECIAL_TOKENS}
    named |= {24: "[AUDIO]", 25: "[BEGIN_AUDIO]", 34: "[TRANSCRIBE]"}
    tekken = {
        "config": {
            "version": "v7",
            "pattern": r"\S+|\s",
            "num_vocab_tokens": 256,
            "default_vocab_size": 296,
            "default_num_special_tokens": 40,
        },
        "vocab": [
            {"rank": byte, "token_bytes": base64.b64encode(bytes([byte])).decode(), "token_str": ""}
            for byte in range(256)
        ],
        "special_tokens": [
            {"rank": rank, "token_str": named.get(rank, f"<SPECIAL_{rank}>"), "is_control": True}
            for rank in range(40)
        ],
        "audio": {
            "sampling_rate": 16_000,
            "frame_rate": 12.5,
            "chunk_length_s": 30.0,
            "audio_encoding_config": {"num_mel_bins": 128, "hop_length": 160, "window_size": 400},
        },
    }
    (folder / "tekken.json").write_text(json.dumps(tekken))
    extractor = tf.WhisperFeatureExtractor(feature_size=128)
    processor = tf.VoxtralProcessor(extractor, tf.MistralCommonBackend(folder / "tekken.json"))
    encoder = {"hidden_size": 32, "intermediate_size": 128, "num_attention_heads": 2}
    config = tf.VoxtralConfig(
        audio_config={"num_hidden_layers": 1, "initializer_range": 0.2, **encoder},
        text_config={"model_type": "llama", "vocab_size": 296, "head_dim": 16, **DECODER},
        audio_token_id=24,
    )
    model = tf.VoxtralForConditionalGeneration(config)
    for weights in model.model.multi_modal_projector.parameters():
        torch.nn.init.normal_(weights, std=0.2)
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    return Tiny(folder, model.eval(), processor)


def _gemma(folder, name, audio, text):
    tokenizer = byte_tokenizer(
        **{f"{kind}_token": f"<|{kind}|>" for kind in ("audio", "image", "video")},
        soc_token="<|channel>",
        eoc_token="<channel|>",
        boa_token="<|audio>",
        eoa_token="<audio|>",
        boi_token="<|image>",
        eoi_token="<image|>",
    )
    extractor = getattr(tf, f"{name}AudioFeatureExtractor")()
    processor_class = without_vision(getattr(tf, f"{name}Processor"))
    processor = processor_class(extractor, None, tokenizer, None, chat_template("<|audio|>"))
    decoder = {
        **DECODER,
        "vocab_size": len(tokenizer),
        "pad_token_id": tokenizer.pad_token_id,
        "head_dim": 16,
        "global_head_dim": 16,
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": 48,
        "final_logit_softcapping": 30.0,
        "tie_word_embeddings": False,  # or a random model only repeats its last token
    }
    config = getattr(tf, f"{name}Config")(
        text_config=decoder | text,
        audio_config=audio,
        tie_word_embeddings=False,
        audio_token_id=tokenizer.audio_token_id,
        image_token_id=tokenizer.image_token_id,
        video_token_id=tokenizer.video_token_id,
    )
    model = getattr(tf, f"{name}ForConditionalGeneration")(config)
    return saved(folder, model, processor, extractor)


def gemma4(folder):
    audio = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    per_layer = {"vocab_size_per_layer_input": 300, "hidden_size_per_layer_input": 8}
    text = per_layer | {"num_kv_shared_layers": 2}
    return _gemma(folder, "Gemma4", audio | {"output_proj_dims": 32}, text)


def gemma4_unified(folder):
    return _gemma(folder, "Gemma4Unified", {"audio_embed_dim": 640}, {"attention_k_eq_v": True})


AUDIO_MODELS = (
    qwen2_audio,
    qwen2_5_omni,
    qwen3_omni,
    phi4_multimodal,
    voxtral,
    gemma4,
    gemma4_unified,
)


def text_model(folder, model_type, **settings):
    tokenizer = byte_tokenizer("<think>", "</think>")
    tokenizer.chat_template = chat_template()
    ids = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": None}
    config = tf.AutoConfig.for_model(
        model_type,
        vocab_size=len(tokenizer),
        tie_word_embeddings=False,
        **ids,
        **DECODER | settings,
    )
    torch.manual_seed(0)
    model = tf.AutoModelForCausalLM.from_config(config)
    model.generation_config.suppress_tokens = tokenizer.encode("<think></think>")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Tiny(folder, model.eval(), tokenizer)
