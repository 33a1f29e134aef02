"""Pictures and tables of results: the HTML report, Matplotlib plots and notebook views."""
