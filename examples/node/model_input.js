// Sends a photograph to a daemon, and writes the input that an Ultralytics model takes.
// Usage: node examples/node/model_input.js ADDRESS PHOTOGRAPH OUTPUT

import { readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const [address, photograph, output] = process.argv.slice(2);
if (!output) {
  console.error("usage: node model_input.js ADDRESS PHOTOGRAPH OUTPUT");
  process.exit(2);
}

const definition = protoLoader.loadSync("evrun/v1/pipeline_service.proto", {
  includeDirs: [fileURLToPath(new URL("../../proto", import.meta.url))],
  enums: String,
  defaults: true,
});
const { PipelineService } = grpc.loadPackageDefinition(definition).evrun.v1;
const client = new PipelineService(address, grpc.credentials.createInsecure(), {
  // This result has 4.7 MiB, and a client takes only 4 MiB by default.
  "grpc.max_receive_message_length": 64 << 20,
});

const request = {
  pipeline: { stages: [{ name: "input", modelInput: { preset: "ultralytics" } }] },
  image: readFileSync(photograph),
};
client.apply(request, (error, response) => {
  client.close();
  if (error) {
    console.error(error.message);
    process.exitCode = 1;
    return;
  }
  const { width, height, results } = response.observation;
  const { spec, data, destination: box } = results[0].ready;
  writeFileSync(output, data);
  console.log(`${data.length} bytes of ${spec.dtype}`);
  const place = `${box.width}x${box.height} at (${box.x}, ${box.y})`;
  console.log(`The ${width}x${height} photograph is ${place}`);
});
