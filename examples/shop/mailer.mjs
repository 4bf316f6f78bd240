// The shop's service in Node.js, which mails each invoice. run.py installs its library and starts it.
import { Client } from "tardis-router-client";

const mailer = new Client("mailer");

mailer.on("invoice.issued", (event) => {
  const invoice = event.json();
  console.log(`mailed ${invoice.customer} an invoice of ${invoice.total} for order ${invoice.order}`);
});

for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => mailer.close());
await mailer.run();
