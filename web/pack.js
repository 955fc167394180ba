export const isOurs = (node) => node.constructor.category === "VicoEdit";

// The host saves values by their widgets' positions, so such a widget must come after all of the schema's.
export function keepUnsaved(widget) {
  widget.serialize = false; // in workflows
  widget.options.serialize = false; // in queued prompts
}
