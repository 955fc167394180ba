// Shows at a node's foot what its last run reported, or the error that ended it.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { ComfyWidgets } from "../../scripts/widgets.js";
import { activeTab, jobOf } from "./jobs.js";
import { isOurs, keepUnsaved } from "./pack.js";
import { translate } from "./translate.js";

const HEIGHT = 140; // on the classic canvas
const ROWS = 7; // with Nodes 2.0

// The host builds a tab's nodes anew whenever it comes to the front, so the reports are kept apart from them.
const reportsByTab = new WeakMap();

function reportsOf(tab) {
  if (!reportsByTab.has(tab)) reportsByTab.set(tab, new Map());
  return reportsByTab.get(tab);
}

function addBox(node) {
  const { widget } = ComfyWidgets.STRING(node, "report", ["STRING", { multiline: true }], app);
  keepUnsaved(widget);
  widget.label = translate("report", node);
  widget.element.readOnly = widget.options.read_only = true;
  widget.options.getMinHeight = () => HEIGHT;
  widget.options.rows = ROWS;
  node.expandToFitContent();
  return widget;
}

function show(node, { text = "", failed = false } = {}) {
  let box = node.widgets?.find((widget) => widget.name === "report");
  if (!box && !text) return;
  box ??= addBox(node);
  box.value = (failed ? `${translate("Error:", node)} ` : "") + translate(text, node);
  box.element.style.outline = failed ? "2px solid var(--error-text)" : "";
  node.setDirtyCanvas(true);
}

// The server knows a node inside a subgraph by its path, such as "4:7".
function* nodesByPath(graph, prefix = "") {
  for (const node of graph.nodes) {
    yield [prefix + node.id, node];
    if (node.subgraph) yield* nodesByPath(node.subgraph, `${prefix}${node.id}:`);
  }
}

function showAll() {
  if (!activeTab()) return;
  const reports = reportsOf(activeTab());
  for (const [path, node] of nodesByPath(app.rootGraph)) if (isOurs(node)) show(node, reports.get(path));
}

// The guider's edit runs, and so fails, inside the stock node that it is connected to.
function blamed(path, prompt) {
  const sources = Object.values(prompt[path]?.inputs ?? {}).filter(Array.isArray);
  return sources.find(([source]) => prompt[source]?.class_type === "VicoEditGuider")?.[0] ?? path;
}

function on(event, update) {
  api.addEventListener(event, ({ detail }) => {
    const { tab, prompt } = jobOf(detail.prompt_id);
    update(reportsOf(tab), detail, prompt);
    showAll();
  });
}

app.registerExtension({
  name: "vicoedit.report",
  setup() {
    // A node that succeeds with nothing to say sends no event that could replace its error.
    on("execution_start", (reports, _, prompt) => {
      for (const [path, { failed }] of reports) if (failed && path in prompt) reports.delete(path);
    });
    on("executed", (reports, { node, display_node, output }) => {
      if (Array.isArray(output?.text)) reports.set(String(display_node ?? node), { text: output.text.join("\n") });
    });
    on("execution_error", (reports, { node_id, exception_message }, prompt) => {
      reports.set(blamed(String(node_id), prompt), { text: exception_message.trim(), failed: true });
    });
  },
  // The host calls this once a tab has come to the front, and after an undo.
  onNodeOutputsUpdated: showAll,
});
