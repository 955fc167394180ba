// Which tab queued a job, and with what prompt. The server's events name only the job and a node's id, which nodes in
// other tabs share, and an edit is slow enough for the user to have moved on.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";

const REMEMBERED = 1000;
const jobs = new Map();
let newest;

export const activeTab = () => app.extensionManager.workflow.activeWorkflow;

// A quick job's events can overtake the reply that gives its id, and a reloaded page has queued nothing.
export const jobOf = (id) => jobs.get(id) ?? newest ?? { tab: activeTab(), prompt: {} };

app.registerExtension({
  name: "vicoedit.jobs",
  setup() {
    // No hook or event gives a queued job's id.
    const { queuePrompt } = api;
    api.queuePrompt = async function (number, graph, ...rest) {
      const job = { tab: activeTab(), prompt: graph.output };
      newest = job;
      const reply = await queuePrompt.call(this, number, graph, ...rest);
      jobs.set(reply.prompt_id, job);
      if (jobs.size > REMEMBERED) jobs.delete(jobs.keys().next().value);
      return reply;
    };
  },
});
