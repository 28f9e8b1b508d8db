// sherpa-onnx's C library finds speech with Silero VAD. Prints the first sample and the length of
// each span.
//
// Usage: sherpa MODEL SOUND

#include <stdio.h>

#include "sherpa-onnx/c-api/c-api.h"

enum { WINDOW = 512, BUFFER_SECONDS = 30 };

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  const SherpaOnnxWave *sound = SherpaOnnxReadWave(argv[2]);
  if (!sound) return 1;
  SherpaOnnxVadModelConfig config = {.silero_vad = {.model = argv[1], .window_size = WINDOW}};
  const SherpaOnnxVoiceActivityDetector *detector =
      SherpaOnnxCreateVoiceActivityDetector(&config, BUFFER_SECONDS);
  if (!detector) return 1;

  for (int start = 0; start + WINDOW <= sound->num_samples; start += WINDOW) {
    SherpaOnnxVoiceActivityDetectorAcceptWaveform(detector, sound->samples + start, WINDOW);
  }
  SherpaOnnxVoiceActivityDetectorFlush(detector);
  while (!SherpaOnnxVoiceActivityDetectorEmpty(detector)) {
    const SherpaOnnxSpeechSegment *span = SherpaOnnxVoiceActivityDetectorFront(detector);
    printf("%lld %d\n", (long long)span->start, span->n);
    SherpaOnnxDestroySpeechSegment(span);
    SherpaOnnxVoiceActivityDetectorPop(detector);
  }

  SherpaOnnxDestroyVoiceActivityDetector(detector);
  SherpaOnnxFreeWave(sound);
  return 0;
}
