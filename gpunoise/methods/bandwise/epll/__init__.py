"""EPLL (Zoran and Weiss, 2011), with the priors of Deledalle, Parameswaran and Nguyen (2018)."""
