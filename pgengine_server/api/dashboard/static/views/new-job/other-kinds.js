// The form for a job that does not train.

import { card, muted } from "../../widgets/basics.js";
import { field, fields } from "../../widgets/form.js";
import { schemaField, schemaFields } from "../../widgets/schema-fields.js";
import { datasetField, environmentField, environmentOptions, requestSchema } from "./sources.js";

/** @param {Draft} draft */
export function otherKind(draft) {
  const { api, mode, values, policies } = draft;
  const schema = requestSchema(draft, "JobRequest", mode);
  const { policy, dataset, environment } = schema.properties ?? {};
  return [
    card(
      "Problem",
      muted(schema.description),
      fields(
        field("name", { label: "Name", value: values.name, placeholder: "optional" }),
        schemaField("policy", policy, api, { label: "Policy", value: values.policy, suggestions: policies }),
        dataset && datasetField(draft, ({ log }) => log),
        environment && environmentField(draft, "Where the policy was trained"),
      ),
      environment && environmentOptions(draft),
    ),
    card(
      "Settings",
      fields(schemaFields("", schema, api, values, ["kind", "name", "policy", "dataset", "environment"])),
    ),
  ];
}
