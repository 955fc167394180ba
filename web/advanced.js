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
    // Nodes 2.0 has a button of its own.
    const button = node.addWidget("button", "advanced", null, () => toggle(node), { canvasOnly: true });
    button.label = translate("Show or hide advanced settings", node);
    keepUnsaved(button);
    // Hidden widgets would otherwise keep their room. Shown, they go below the button, or it would leave the screen.
    node.getLayoutWidgets = () => {
      const visible = node.widgets.filter((widget) => node.isWidgetVisible(widget));
      return visible
        .filter((widget) => !widget.advanced)
        .flatMap((widget) => (widget === button ? [button, ...visible.filter((each) => each.advanced)] : [widget]));
    };
  },
});
