mod canary;
mod chain;
mod offline;
mod open;
mod random;
mod sim;
mod stories;
