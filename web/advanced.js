// The classic canvas ignores a schema's "advanced" flag, and keeps its own switch out of sight in a node's menu.
import { app } from "../../scripts/app.js";
import { isOurs, keepUnsaved } from "./pack.js";
import { translate } from "./translate.js";

function toggle(node) {
  const [width, height] = node.size;
  const spare = height - node.computeSize()[1];
  node.toggleAdvanced();
  node.setSize([width, node.computeSize()[1] + spare]);
}

app.registerExtension({
  name: "vicoedit.advanced",
  nodeCreated(node) {
    if (!isOurs(node) || !node.widgets?.some((widget) => widget.options.advanced)) return;
    for (const widget of node.widgets) widget.advanced = widget.options.advanced;
    // Hidden widgets would otherwise keep their room.
    node.getLayoutWidgets = () => node.widgets.filter((widget) => node.isWidgetVisible(widget));
    // Nodes 2.0 has a button of its own.
    const button = node.addWidget("button", "advanced", null, () => toggle(node), { canvasOnly: true });
    button.label = translate("Show or hide advanced settings", node);
    keepUnsaved(button);
  },
});
