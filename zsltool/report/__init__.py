"""Tables, figures and the HTML report, from plain arrays. Only the modules that draw load matplotlib."""
