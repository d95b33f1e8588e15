// A small shop: three placements, a cart and a checkout.

import { customerId, ranking, signIn, signOut, track } from "./foldin.js";

const $ = (selector) => document.querySelector(selector);
const money = (amount) => amount.toFixed(2);
const line = ({ id, fields }, quantity = 1) => ({ product_id: id, price: fields.price, quantity });
const cart = new Map(); // From an item's id to the item and its quantity.
let opened;

/** A shop must work without its recommendations. This one says what failed, since it is an example. */
function report(error) {
  $("#message").textContent = `foldin: ${error.message}`;
}

/** A copy of a template, with the item's fields as text. */
function filled(template, { id, fields }) {
  const copy = $(template).content.firstElementChild.cloneNode(true);
  copy.dataset.id = id;
  copy.querySelector(".title").textContent = fields.title ?? id;
  copy.querySelector(".brand").textContent = fields.brand ?? "";
  copy.querySelector(".price").textContent = money(fields.price ?? 0);
  return copy;
}

async function showPlacement(name, query) {
  const list = $(`#${name}`);
  const asked = (list.asked = ranking(name, query).catch(report));
  const answer = await asked;
  if (list.asked !== asked) return; // A later request has taken its place.
  const tiles = (answer?.items ?? []).map((item) => {
    const tile = filled("#tile", item);
    tile.querySelector("button").onclick = () => openProduct(item, answer.ranking_id);
    return tile;
  });
  list.replaceChildren(...tiles);
}

function show(page) {
  for (const section of document.querySelectorAll("main > section")) section.hidden = section.id !== page;
  $("#message").textContent = "";
  scrollTo(0, 0);
}

function openHome() {
  show("home");
  $("#greeting").textContent = customerId() ? `For you, ${customerId()}` : "For you";
  $("#sign-in").hidden = Boolean(customerId());
  $("#sign-out").hidden = !customerId();
  showPlacement("shop-home");
}

function openProduct(item, rankingId) {
  // The `ranking_id` credits this click, and an order that follows it, to the placement.
  track("Product Clicked", { product_id: item.id, ranking_id: rankingId }).catch(report);
  track("Product Viewed", { product_id: item.id }).catch(report);
  opened = item;
  show("product");
  $("#opened").replaceChildren(filled("#summary", item));
  showPlacement("shop-product", { item_ids: [item.id] });
}

function openCart() {
  show("cart");
  const rows = [...cart.values()].map(({ item, quantity }) => {
    const row = filled("#summary", item);
    row.querySelector(".price").prepend(`${quantity} × `);
    return row;
  });
  $("#lines").replaceChildren(...(rows.length ? rows : ["Your cart is empty."]));
  $("#order").hidden = $("#goes-with").hidden = !rows.length;
  if (rows.length) showPlacement("shop-cart", { item_ids: [...cart.keys()] });
}

$("#to-home").onclick = openHome;
$("#to-cart").onclick = openCart;

$("#add").onclick = () => {
  cart.set(opened.id, { item: opened, quantity: (cart.get(opened.id)?.quantity ?? 0) + 1 });
  track("Product Added", line(opened)).catch(report);
  openCart();
};

$("#order").onclick = () => {
  const products = [...cart.values()].map(({ item, quantity }) => line(item, quantity));
  const total = products.reduce((sum, { price = 0, quantity }) => sum + price * quantity, 0);
  cart.clear();
  openCart();
  track("Order Completed", { order_id: crypto.randomUUID(), products }).then(
    () => ($("#message").textContent = `Thank you for your order of ${money(total)}.`),
    report,
  );
};

$("#sign-in").onsubmit = async (event) => {
  event.preventDefault();
  const answer = await fetch("sign-in", { method: "POST", body: new URLSearchParams(new FormData(event.target)) });
  signIn(await answer.json()).then(openHome, report);
};

$("#sign-out").onclick = () => {
  signOut();
  cart.clear();
  openHome();
};

openHome();
