// onnxruntime-node classifies each picture of a file of raw floats, and ends any profiling.
//
// Usage: node classify.cjs MODEL PICTURES SESSION_OPTIONS_AS_JSON

const fs = require("node:fs");
const ort = require("onnxruntime-node");

async function main(model, pictures, json) {
  const options = JSON.parse(json);
  const session = await ort.InferenceSession.create(model, options);
  const [{ name, shape }] = session.inputMetadata;
  const size = shape.reduce((product, length) => product * length);
  const floats = new Float32Array(Uint8Array.from(fs.readFileSync(pictures)).buffer);

  const probabilities = [];
  for (let start = 0; start < floats.length; start += size) {
    const picture = new ort.Tensor("float32", floats.slice(start, start + size), shape);
    const outputs = await session.run({ [name]: picture });
    probabilities.push(Array.from(outputs[session.outputNames[0]].data));
  }
  if (options.enableProfiling) session.endProfiling();
  const metadata = [session.inputMetadata, session.outputMetadata];
  await session.release();
  console.log(JSON.stringify({ metadata, probabilities }));
}

main(...process.argv.slice(2));
