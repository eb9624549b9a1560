// Signs in, and puts the parts of the page together.

import { showCharts } from "./charts.js";
import { Connection } from "./connection.js";
import { showDaemon } from "./daemon.js";
import { KeyedList, byId, setText } from "./dom.js";
import { Viewer } from "./viewer.js";
import { Tile } from "./wall.js";

const main = document.querySelector("main");
const connection = new Connection();
const viewer = new Viewer(connection);
const tiles = new KeyedList(byId("tiles"), (camera) => new Tile(camera, connection, showCamera));
let wall = [];

function showCamera(name) {
  viewer.select(name);
  viewer.retry();
  byId("viewer").scrollIntoView({ block: "nearest" });
}

function showWall() {
  const marked = wall.map((camera) => ({ ...camera, isSelected: camera.name === viewer.liveCamera }));
  tiles.update(marked, ({ name }) => name);
  byId("wall").hidden = !wall.length;
}

function showStatus(status) {
  if (status.problem) return connection.onLost("");
  showConnection("Live", "running");
  [main.hidden, byId("sign-out").hidden] = [false, false];
  wall = status.cameras.filter(({ kind }) => kind !== "private");
  viewer.update({ ...status, wall });
  showWall();
  showCharts(status);
  showDaemon(status);
}

function showConnection(text, state) {
  setText(byId("connection"), text);
  byId("connection").className = text && `state ${state}`;
  main.classList.toggle("lost", state !== "running");
}

// The token stays in this tab alone, and goes when the tab is closed.
function signIn(token) {
  sessionStorage.setItem("token", token);
  byId("sign-in").hidden = true;
  showConnection("Connecting", "connecting");
  connection.useToken(token);
}

function askForToken(refusal) {
  sessionStorage.removeItem("token");
  connection.useToken(null);
  showConnection("", "");
  [main.hidden, byId("sign-out").hidden, byId("sign-in").hidden] = [true, true, false];
  setText(byId("refusal"), refusal);
  byId("token").focus();
}

// The fragment is never sent to a server. Its token is taken out, so that it is not bookmarked.
function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  viewer.select(fields.get("camera") ?? viewer.camera, fields.get("pipeline") ?? viewer.pipeline);
  return fields.get("token");
}

viewer.onChange = () => {
  const chosen = Object.entries({ camera: viewer.camera, pipeline: viewer.pipeline });
  const fields = String(new URLSearchParams(chosen.filter(([, value]) => value !== null)));
  history.replaceState(null, "", fields ? `#${fields}` : location.pathname);
  showWall();
};
connection.onLost = (reason) => showConnection(reason || "Waiting for the daemon", "retrying");
connection.onRefused = () => askForToken("That token is not this daemon's.");
connection.follow(null, showStatus);

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const typed = byId("token").value.trim();
  byId("token").value = "";
  if (typed) signIn(typed.replace(/^https?:.*#token=/, "")); // the whole link works too
};
byId("sign-out").onclick = () => {
  sessionStorage.removeItem("token");
  location.reload(); // which leaves no picture behind
};
addEventListener("hashchange", () => {
  const token = readAddress();
  if (token) signIn(token);
});
addEventListener("dragover", (event) => {
  event.preventDefault();
  main.classList.add("dropping");
});
addEventListener("dragleave", () => main.classList.remove("dropping"));
addEventListener("drop", (event) => {
  event.preventDefault();
  main.classList.remove("dropping");
  viewer.open(event.dataTransfer.files[0]);
});

const token = readAddress() ?? sessionStorage.getItem("token");
if (token) signIn(token);
else askForToken("");
