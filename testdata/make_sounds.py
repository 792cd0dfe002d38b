"""Writes the folder `sounds`: three short tones as WAV files, in a subfolder for each class."""

from pathlib import Path

import numpy as np
import soundfile

SOUNDS = Path(__file__).parent / "sounds"
RATE = 8000
TONES = {"high/a5.wav": 880, "high/e5.wav": 659, "low/a3.wav": 220}  # In hertz.

for name, pitch in TONES.items():
    (SOUNDS / name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(SOUNDS / name, 0.5 * np.sin(2 * np.pi * pitch * np.arange(RATE // 10) / RATE), RATE)
