// The host zooms out until a template fits with wide margins, which leaves its note too small to read.
// Ours carry a mark that keeps the view from opening further out than it was saved.
import { app } from "../../scripts/app.js";

let saved;

app.registerExtension({
  name: "vicoedit.view",
  beforeConfigureGraph({ extra }) {
    saved = extra?.vicoedit_keep_view ? { scale: extra.ds.scale, offset: [...extra.ds.offset] } : undefined;
  },
  afterConfigureGraph() {
    if (!saved) return;
    delete app.rootGraph.extra.vicoedit_keep_view; // from here on the view is the user's
    if (app.canvas.ds.scale < saved.scale) Object.assign(app.canvas.ds, saved);
  },
});
