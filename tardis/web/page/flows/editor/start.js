// @ts-check
// Starting a run by hand, and going to its page.

import { post } from "../../api.js";
import { ask } from "../../dialog.js";
import { name as named } from "../../parts.js";
import { link } from "../../routes.js";
import { flowPath } from "../data.js";
import { stringify } from "./json.js";
import { OBJECT } from "./values.js";

/** @type {(app: string, flow: string, keyProperty?: string) => void} */
export function startRun(app, flow, keyProperty) {
  /** @type {Map<string, {key: string, event: object}>} Pressing again after a lost answer sends the same event, which counts once. */
  const prepared = new Map();

  /** @type {(props: string, key?: string) => Promise<{key: string, event: object}>} */
  const prepare = async (props, key) => {
    const preview = await post(flowPath(app, flow, "preview"), { kind: "start", key, props });
    if (!preview.ok) throw new Error(preview.message);
    const id = crypto.getRandomValues(new Uint32Array(3)).join("-");
    const payload = `{"props":${props},"ask":"${id}"${preview.at == null ? "" : `,"at":${JSON.stringify(preview.at)}`}}`;
    return { key: preview.key, event: { type: `flows.${app}.run.start`, id: `flows.${app}.ask:${id}`, key: `${flow}:${preview.key}`, payload } };
  };

  const hint = keyProperty ? `A JSON object. Its ${keyProperty} names the run.` : "A JSON object.";
  ask("Start a run", {
    text: ["The run takes the current revision of ", named(flow), ", and its steps have their real effects."],
    fields: [
      { name: "props", label: "Properties", rows: 6, placeholder: "{}", value: keyProperty && OBJECT.show({ [keyProperty]: "" }), hint },
      ...(keyProperty ? [] : [{ name: "key", label: "Key", placeholder: "Optional", hint: "It names the run. Without one, the run gets a random key." }]),
    ],
    verb: "Start",
    async run(/** @type {Record<string, string>} */ values) {
      const props = stringify(OBJECT.read(values.props ?? "") ?? {});
      const given = JSON.stringify([props, values.key]);
      const start = prepared.get(given) ?? (await prepare(props, values.key));
      prepared.set(given, start);
      await post("v1/events", start.event);
      location.hash = link(["flows", app, flow, start.key]);
      return `Asked for the run ${start.key}.`;
    },
  });
}
