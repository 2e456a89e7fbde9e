// Records plain WAV. A browser's own recorder compresses, and its noise suppression removes the very faults to be graded.
const RAW = { echoCancellation: false, noiseSuppression: false, autoGainControl: false, channelCount: 1 };

// Gives a function that stops the recording and returns it as a file.
export async function record(name) {
  if (!navigator.mediaDevices) throw new Error("A browser records only on localhost or over HTTPS.");
  const stream = await navigator.mediaDevices.getUserMedia({ audio: RAW });
  const context = new AudioContext();
  await context.audioWorklet.addModule("static/capture.js");
  const blocks = [];
  const capture = new AudioWorkletNode(context, "capture", { numberOfOutputs: 0 });
  capture.port.onmessage = ({ data }) => blocks.push(data);
  context.createMediaStreamSource(stream).connect(capture);
  return () => {
    stream.getTracks().forEach((track) => track.stop());
    context.close();
    return new File([header(blocks.reduce((sum, block) => sum + block.byteLength, 0), context.sampleRate), ...blocks], name);
  };
}

// For one channel of 32-bit floats.
function header(bytes, rate) {
  const words = (...values) => new Uint32Array(values);
  return new Blob(["RIFF", words(36 + bytes), "WAVEfmt ", words(16), new Uint16Array([3, 1]), words(rate, 4 * rate), new Uint16Array([4, 32]), "data", words(bytes)]);
}
