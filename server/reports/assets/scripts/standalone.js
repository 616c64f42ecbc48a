// The written page carries its report inside it.

drawReport(JSON.parse(find("#data").textContent));
