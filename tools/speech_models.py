"""Parakeet TDT and Whisper in transformers, behind one interface."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

RATE = 16_000

Samples: TypeAlias = NDArray[np.float32]


class Reference:
    """Greedy decoding in f32, of a folder or of a name on Hugging Face."""

    def __init__(self, source: str | Path) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        config = transformers.AutoConfig.from_pretrained(source)
        self.is_whisper: bool = config.model_type == "whisper"
        if self.is_whisper:
            kind = transformers.WhisperForConditionalGeneration
            seconds = config.max_source_positions // 50
            self.extractor = transformers.WhisperFeatureExtractor(config.num_mel_bins, chunk_length=seconds)
        else:
            kind = transformers.ParakeetForTDT
            self.extractor = transformers.ParakeetFeatureExtractor(config.encoder_config.num_mel_bins)
        self.model = kind.from_pretrained(source, dtype=torch.float32).eval().requires_grad_(False)

    def features(self, samples: Samples) -> Any:
        return self.extractor(samples, sampling_rate=RATE, return_tensors="pt")

    def encode(self, samples: Samples) -> Samples:
        """A row for each frame."""
        if self.is_whisper:
            frames = self.model.model.encoder(**self.features(samples)).last_hidden_state[0]
        else:
            output = self.model.encoder(**self.features(samples))
            frames = output.last_hidden_state[output.attention_mask.bool()]
        return np.asarray(frames)

    def tokens(self, samples: Samples, language: str | None = None, prompt: list[int] | None = None) -> list[int]:
        """With no markers and no blanks. A `prompt` starts with its own marker."""
        if not self.is_whisper:
            sequence = self.model.generate(**self.features(samples)).sequences[0].tolist()
            return [token for token in sequence if token != self.model.config.blank_token_id]
        prompt_ids = torch.tensor(prompt) if prompt else None
        features = self.features(samples)
        sequence = self.model.generate(**features, language=language, task="transcribe", prompt_ids=prompt_ids)[0]
        return [token for token in sequence.tolist() if token < self.model.config.eos_token_id]
