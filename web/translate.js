// Translates English lines by the patterns under "vicoedit" in locales/<language>/main.json.
// In a pattern, {name} is copied as it is, but {input}, {input2} and so on hold an input's id and become its label.
// A value that is itself prose, such as a remedy, may have a pattern of its own.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";

const PLACEHOLDER = /\{(\w+)\}/g;
let locales = {};

function matcher(pattern) {
  const escaped = pattern.replace(/[.*+?^$()|[\]\\]/g, "\\$&");
  // A placeholder stays within its sentence, or a short pattern would claim any longer line that begins like it.
  return new RegExp(`^${escaped.replace(PLACEHOLDER, "(?<$1>(?:(?!\\. ).)+?)")}$`);
}

const fixedLength = (pattern) => pattern.replace(PLACEHOLDER, "").length;

export function translateLine(line, patterns, labelOf) {
  for (const pattern of Object.keys(patterns).sort((a, b) => fixedLength(b) - fixedLength(a))) {
    const match = matcher(pattern).exec(line);
    if (!match) continue;
    const fill = (_, name) => {
      const value = match.groups[name];
      if (value.includes(" ") && Object.hasOwn(patterns, value)) return patterns[value];
      return /^input\d*$/.test(name) ? labelOf(value) : value;
    };
    return patterns[pattern].replace(PLACEHOLDER, fill);
  }
  return line;
}

export function translate(text, node) {
  const { vicoedit: patterns = {}, nodeDefs = {} } = locales[app.extensionManager.setting.get("Comfy.Locale")] ?? {};
  // A message may name an input of another node of the pack, such as the guidance's mask.
  const types = [node.comfyClass, ...Object.keys(nodeDefs).filter((type) => type.startsWith("Vico"))];
  const labelOf = (id) => types.map((type) => nodeDefs[type]?.inputs?.[id]?.name).find(Boolean) ?? id;
  return text.replace(/.+/g, (line) => translateLine(line, patterns, labelOf));
}

app.registerExtension({
  name: "vicoedit.translate",
  async init() {
    locales = await api.getCustomNodesI18n();
  },
});
