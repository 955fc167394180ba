// The classic canvas names a text box only while it is empty. This writes the name in the margin above it.
import { app } from "../../scripts/app.js";
import { isOurs } from "./pack.js";

const LEFT = 18; // clear of the box's socket
const BASELINE = 7;

function drawLabels(node, context) {
  context.save();
  context.font = `${LiteGraph.NODE_SUBTEXT_SIZE}px ${LiteGraph.NODE_FONT}`;
  context.fillStyle = LiteGraph.WIDGET_TEXT_COLOR;
  context.textAlign = "left";
  for (const widget of node.widgets ?? []) {
    if (widget.type !== "customtext" || !node.isWidgetVisible(widget)) continue;
    context.fillText(widget.label ?? widget.name, LEFT, widget.y + BASELINE);
  }
  context.restore();
}

app.registerExtension({
  name: "vicoedit.labels",
  nodeCreated(node) {
    if (!isOurs(node)) return;
    const { onDrawForeground } = node;
    node.onDrawForeground = function (context, canvas, ...rest) {
      onDrawForeground?.call(this, context, canvas, ...rest);
      if (!canvas.low_quality) drawLabels(this, context);
    };
  },
});
