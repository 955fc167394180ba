// Shows a node's report (the family it picked, a hint when nothing changed, a legend) at its foot.
import { app } from "../../scripts/app.js";
import { ComfyWidgets } from "../../scripts/widgets.js";

const REPORTING = ["VicoEdit", "VicoConceptMask"];

function reportWidget(node) {
  const found = node.widgets.find((widget) => widget.name === "report");
  if (found) return found;
  const { widget } = ComfyWidgets.STRING(node, "report", ["STRING", { multiline: true }], app);
  // It is an output: keep it out of saved workflows and queued prompts.
  widget.serialize = widget.options.serialize = false;
  widget.element.readOnly = widget.options.read_only = true;
  node.expandToFitContent();
  return widget;
}

app.registerExtension({
  name: "vicoedit.report",
  beforeRegisterNodeDef(nodeType, { name }) {
    if (!REPORTING.includes(name)) return;
    const { onExecuted } = nodeType.prototype;
    nodeType.prototype.onExecuted = function (output) {
      onExecuted?.call(this, output);
      if (output.text) reportWidget(this).value = output.text.join("\n");
    };
  },
});
