// The classic canvas ignores a schema's "advanced" flag, but has a switch of its own: "Show Advanced" in a node's menu.
import { app } from "../../scripts/app.js";

app.registerExtension({
  name: "vicoedit.advanced",
  nodeCreated(node) {
    if (node.constructor.category !== "VicoEdit") return;
    for (const widget of node.widgets ?? []) widget.advanced = widget.options.advanced;
    // Hidden widgets would otherwise keep their room.
    node.getLayoutWidgets = () => (node.widgets ?? []).filter((widget) => node.isWidgetVisible(widget));
  },
});
