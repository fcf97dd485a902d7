mod canary;
mod random;
mod sim;
mod stories;
