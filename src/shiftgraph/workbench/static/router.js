// Opens the view that the URL's fragment names.

import { getElement } from "./dom.js";
import * as findView from "./find_view.js";
import { showPage } from "./grid.js";
import * as labelView from "./label_view.js";
import * as modelView from "./model_view.js";

const VIEWS = { label: labelView, find: findView, model: modelView };
const VIEW_NAMES = Object.keys(VIEWS);

export const getCurrentView = () => document.body.dataset.view;

export function cycleView(direction) {
  const index = (VIEW_NAMES.indexOf(getCurrentView()) + direction) % VIEW_NAMES.length;
  location.hash = VIEW_NAMES.at(index);
}

export function openCurrentView() {
  const viewName = VIEW_NAMES.find((name) => location.hash.startsWith(`#${name}`)) ?? "label";
  VIEWS[getCurrentView()]?.closeView?.();
  document.body.dataset.view = viewName;
  showPage({ kind: viewName === "find" ? "find" : null });
  for (const name of VIEW_NAMES) {
    getElement(`${name}-view`).hidden = name !== viewName;
    document.querySelector(`nav [href="#${name}"]`).ariaCurrent = name === viewName ? "page" : null;
  }
  document.querySelector("footer").hidden = viewName === "model";
  return VIEWS[viewName].openView();
}
